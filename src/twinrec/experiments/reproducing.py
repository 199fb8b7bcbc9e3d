"""`reproduce`: a paper's table or figure, beside the published one."""

import os
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import polars as pl
from filelock import FileLock
from pydantic import TypeAdapter

from twinrec.data.ids import as_list
from twinrec.data.options import Reading
from twinrec.data.public import PUBLIC
from twinrec.data.reading import read
from twinrec.errors import TwinrecError
from twinrec.experiments import sections
from twinrec.experiments.bench import Bench, Protocol
from twinrec.experiments.comparing import Comparison, standings_frame, write_results
from twinrec.experiments.exhibits import Shown
from twinrec.experiments.page import Page, Plot, Section, Table
from twinrec.experiments.runner import Runner, require_seeds
from twinrec.experiments.sections import DEFAULT_METRIC
from twinrec.experiments.statistics import Standing
from twinrec.experiments.studies import LABELS, STUDIES, TIMED_PAIRS
from twinrec.experiments.variants import Settings, departures, read_tables, recipes_of
from twinrec.experiments.writing import require_libraries, write_page
from twinrec.files import explaining_failure, write_text
from twinrec.recommender.export import write_table

_PAGE = TypeAdapter(Page)


def studies(data: Any = None, **reading: Any) -> pl.DataFrame:
    """Each study, with about how many minutes it takes on one core: on `data`, or on Yelp2018."""
    size = 1 if data is None else read(data, **reading).matrix.nnz / TIMED_PAIRS
    rows = []
    for name, study in STUDIES.items():
        # An epoch of the paper schedule is quadratic in the pairs.
        power = 2 if size > 1 and study.variants[0].defaults.get("schedule") == "paper" else 1
        minutes = max(round(study.minutes * size**power), 1)
        rows.append((name, len(study.variants), minutes, study.title))
    return pl.DataFrame(rows, ["study", "runs", "minutes", "title"], orient="row")


def reproduce(
    study: str | Sequence[str],
    data: Any,
    *,
    out: str | os.PathLike[str],
    test: Any = None,
    seeds: int = 1,
    protocol: Protocol = "honest",
    settings: Settings = None,
    device: str = "auto",
    threads: int | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Comparison:
    """Run studies of the two papers, and write a report for each and one for the folder.

    Args:
        study: A name from `studies()`, a pattern such as "gcl-*", "all", or a list of those.
        data: A public data set's name, or anything that `fit` reads.
        out: The folder for the results. Studies in one folder share their runs.
        test: The test log. By default a public set's own, and else a fifth of `data`.
        seeds: Runs of each model.
        protocol: "best-on-test" reports each run's best epoch on the test log, as papers do.
        settings: A TOML file with a table of settings for each model.
        **options: Settings for every model that has them, and options for reading the log.
    """
    require_libraries("reproduce")
    require_seeds(seeds)
    names, reading = _chosen(study), Reading.taken_from(options)
    variants = [variant for name in names for variant in STUDIES[name].variants]
    recipes = iter(recipes_of(variants, read_tables(settings, LABELS), options))
    is_public = isinstance(data, str) and data in PUBLIC and test in (None, data)
    bench = Bench(data, data if is_public else test, reading, protocol=protocol)
    runner = Runner(bench, out, True, device, threads, progress)

    frames, orders = [], []
    failed: dict[str, str] = {}
    for name in names:
        labelled = {variant.label: next(recipes) for variant in STUDIES[name].variants}
        results = runner.run(labelled, seeds)
        failed |= results.failed
        if not results.runs:
            continue
        with explaining_failure(folder := runner.folder / name):
            folder.mkdir(exist_ok=True)
        order = write_results(results, DEFAULT_METRIC, folder)
        page = _page(Shown(name, results, data if is_public and not reading else None), order)
        page.sections[-1].text += " " + departures(STUDIES[name].variants, list(labelled.values()))
        write_page(page, folder / "report.html", folder)
        write_text(folder / "page.json", _PAGE.dump_json(page).decode())
        frames.append(_of_study(name, results.frame()))
        orders.append(_of_study(name, standings_frame(results, order, DEFAULT_METRIC)))
    if not frames:
        raise TwinrecError("every run failed; {}: {}".format(*next(iter(failed.items()))))
    report = _gather(runner.folder, bench)
    answer = f"{page.answer}. {page.detail}" if len(names) == 1 else f"{len(frames)} studies ran."
    answer += bench.label and f" The figures are of the {bench.label}."
    return Comparison(
        answer, pl.concat(frames, how="diagonal_relaxed"), pl.concat(orders), failed, report
    )


def _chosen(patterns: str | Sequence[str]) -> list[str]:
    names = []
    for pattern in as_list(patterns) or [""]:
        found = [name for name in STUDIES if pattern == "all" or fnmatchcase(name, str(pattern))]
        if not found:
            raise TwinrecError(f"there is no study {pattern!r}; choose all or {', '.join(STUDIES)}")
        names += found
    return list(dict.fromkeys(names))


def _of_study(name: str, frame: pl.DataFrame) -> pl.DataFrame:
    return frame.select(pl.lit(name).alias("study"), pl.all())


def _page(shown: Shown, order: list[Standing]) -> Page:
    study, results = STUDIES[shown.name], shown.results
    blocks = [block for exhibit in study.exhibits for block in exhibit(shown)]
    recipes = [run.facts["recipe"] for runs in results.runs.values() for run in runs]
    schedules = " and ".join(dict.fromkeys(recipe["schedule"]["name"] for recipe in recipes))
    tables = [block for block in blocks if isinstance(block, Table)]
    lead = study.title, ""
    if study.is_of_accuracy:
        lead = sections.verdict(order, DEFAULT_METRIC)
        tables.append(sections.standings_table(f"{shown.name}-standings", order, DEFAULT_METRIC))
    section = Section(
        study.title,
        f"The paper finds: {study.claim} These runs are on the {schedules} schedule.",
        tables,
        [block for block in blocks if isinstance(block, Plot)],
    )
    return Page(
        study.title,
        *lead,
        [section, Section("Method", results.bench.describe())],
        sections.failures(results),
        results.bench.label,
    )


def _gather(folder: Path, bench: Bench) -> Path:
    """Write the report and the results of every study that the folder has."""
    with FileLock(folder / "runs" / "report.lock"):
        names = [name for name in STUDIES if (folder / name / "page.json").exists()]
        pages = [_PAGE.validate_json((folder / name / "page.json").read_bytes()) for name in names]
        frames = [
            _of_study(name, pl.read_csv(folder / name / "results.csv", infer_schema=False))
            for name in names
        ]
        write_table([pl.concat(frames, how="diagonal")], folder / "results.csv")
        whole = pages[0]
        if len(pages) > 1:
            parts = [page.sections[0] for page in pages]
            for part, page in zip(parts, pages, strict=True):
                part.text += f" Here, {page.answer}." if page.detail else ""
            warnings = list(dict.fromkeys(each for page in pages for each in page.warnings))
            answer = f"{len(pages)} studies of TwinCL and GCL+DCL"
            whole = Page(
                "twinrec reproduction", answer, bench.describe(), parts, warnings, bench.label
            )
        write_page(whole, folder / "report.html", None)
    return folder / "report.html"
