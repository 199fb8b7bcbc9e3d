"""`compare`: several models on one split."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from twinrec.data.options import Reading
from twinrec.data.splits import Method
from twinrec.errors import TwinrecError
from twinrec.experiments import sections
from twinrec.experiments.bench import Bench
from twinrec.experiments.lists import read_lists
from twinrec.experiments.page import Page, Section, Table
from twinrec.experiments.runner import Results, Runner, require_seeds
from twinrec.experiments.sections import DEFAULT_METRIC, number, titled
from twinrec.experiments.statistics import Standing
from twinrec.experiments.studies import LABELS
from twinrec.experiments.variants import (
    Settings,
    Variant,
    departures,
    read_tables,
    recipes_of,
    require_labels,
)
from twinrec.experiments.writing import require_libraries, write_page
from twinrec.recipes.recipe import Recipe
from twinrec.recommender.export import write_table
from twinrec.training.length import WATCHED

Model = str | os.PathLike[str] | Recipe
_MOST_LINES = 8  # In one plot.


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `compare` and `reproduce` return."""

    answer: str  # The report's first lines, and its warnings about lists.
    results: pl.DataFrame  # A row for each model and seed.
    standings: pl.DataFrame  # A row for each model, best first.
    failed: dict[str, str]  # The cause of each run that failed.
    report: Path

    def __repr__(self) -> str:
        return f"{self.answer}\n{self.standings}"


def compare(
    log: Any,
    models: str | Sequence[Model] | Mapping[str, Model] = (),
    *,
    out: str | os.PathLike[str],
    test: Any = None,
    seeds: int = 1,
    lists: Mapping[str, Any] | None = None,
    metric: str = DEFAULT_METRIC,
    by: Method | None = None,
    test_size: float | None = None,
    repeats: bool = False,
    settings: Settings = None,
    device: str = "auto",
    threads: int | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Comparison:
    """Train models on one split, test them against each other, and write a report.

    Args:
        log: Anything that `fit` reads.
        models: Presets' names, TOML files or recipes, or a mapping from labels to those.
            `popular` is always added.
        out: The folder for the results. A second call goes on from its finished runs.
        test: The test log. Without one, `log` is split as `by` and `test_size` say.
        seeds: Runs of each model.
        lists: Other systems' recommendations by name: user_id, item_id, and rank or score.
        metric: What ranks the models.
        repeats: Count an item that a user has again as a hit.
        settings: A TOML file with a table of settings for each model.
        **options: Settings for every model that has them, and options for reading the log.
    """
    require_libraries("compare")
    require_seeds(seeds)
    sections.require_metric(metric)
    reading, lists = Reading.taken_from(options), lists or {}
    variants = _variants(models)
    if len(variants) == 1 and not lists:
        raise TwinrecError("name the models to compare, as in --models twincl,lightgcn")
    labels = [each.label for each in variants]
    require_labels([*labels, *lists])
    if lists and test is None:
        raise TwinrecError(
            "--lists needs --test, a log that the other system has not seen; see twinrec split"
        )
    recipes = recipes_of(variants, read_tables(settings, [*labels, *LABELS]), options)
    bench = Bench(log, test, reading, by, test_size, repeats)
    given = {label: read_lists(label, source, bench) for label, source in lists.items()}
    runner = Runner(bench, out, False, device, threads, progress)

    results = runner.run(dict(zip(labels, recipes, strict=True)), seeds)
    results.runs |= {label: [runner.score(each)] for label, each in given.items()}
    order = write_results(results, metric, runner.folder)
    page = _page(results, order, metric, seeds, departures(variants, recipes))
    write_page(page, report := runner.folder / "report.html", runner.folder)
    answer = " ".join([f"{page.answer}.", page.detail, *page.warnings[len(results.failed) :]])
    return Comparison(
        answer, results.frame(), standings_frame(results, order, metric), results.failed, report
    )


def write_results(results: Results, metric: str, folder: Path) -> list[Standing]:
    """Write the tables that programs read, and return the models in order."""
    if not results.runs:
        raise TwinrecError(sections.failures(results)[0])
    order = sections.ranked(results, metric)
    write_table([results.frame()], folder / "results.csv")
    write_table([results.per_user()], folder / "per_user.parquet")
    write_table([standings_frame(results, order, metric)], folder / "standings.csv")
    return order


def standings_frame(results: Results, order: Sequence[Standing], metric: str) -> pl.DataFrame:
    schema = {"model": pl.String} | dict.fromkeys([metric, *Standing._fields[2:]], pl.Float64)
    frame = pl.DataFrame(list(order), schema, orient="row").fill_nan(None)
    return (
        frame.with_columns(protocol=pl.lit(results.bench.label)) if results.bench.label else frame
    )


def _variants(models: str | Sequence[Model] | Mapping[str, Model]) -> list[Variant]:
    if isinstance(models, Mapping):
        variants = [Variant(label, model) for label, model in models.items()]
    else:
        names = [name.strip() for name in models.split(",")] if isinstance(models, str) else models
        variants = [Variant.of(model) for model in names if model != ""]
    has_popular = any(each.label == "popular" for each in variants)
    return variants if has_popular else [*variants, Variant.of("popular")]


def _page(results: Results, order: list[Standing], metric: str, seeds: int, changed: str) -> Page:
    labels, k = [each.label for each in order], metric.partition("@")[2]
    shown = labels[:_MOST_LINES]
    groups = {label: sections.mean_groups(results, label) for label in shown}
    summaries = {label: results.runs[label][0].facts.get("summary", {}) for label in shown}
    curves = {
        label: summary["validation"]["curve"]
        for label, summary in summaries.items()
        if summary.get("validation")
    }
    metrics = [f"{name}@{k}" for name in ("recall", "ndcg", "precision", "map", "hit_rate")]
    repeated = f"Each model ran with {seeds} seeds."
    if seeds == 1:
        repeated = "Each model ran once, so the spread between seeds is not measured."
    return Page(
        "twinrec comparison",
        *sections.verdict(order, metric),
        [
            Section(
                "Standings",
                tables=[sections.standings_table("standings", order, metric)],
                plots=[sections.standings_plot("standings", order, metric)],
            ),
            Section(
                "In detail",
                tables=[
                    sections.metrics_table("results", "Accuracy", results, labels, metrics),
                    _cost_table(results, labels, k),
                ],
                plots=[
                    sections.activity_plot("activity", groups),
                    sections.popularity_plot("popularity", groups),
                    *sections.curves_plot(
                        "curves", "The search for a length", f"Validation {titled(WATCHED)}", curves
                    ),
                ],
            ),
            Section("Method", f"{results.bench.describe()} {repeated} {changed}"),
        ],
        sections.failures(results) + _short_lists(results, int(k)),
    )


def _cost_table(results: Results, labels: list[str], k: str) -> Table:
    columns = {
        f"Coverage@{k}": (f"coverage@{k}", ".1%"),
        f"Gini@{k}": (f"gini@{k}", ".3f"),
        f"Novelty@{k}": (f"novelty@{k}", ".2f"),
        "Epochs": ("epochs", ".0f"),
        "Seconds": ("seconds", ",.1f"),
        "Memory, MB": ("memory_mb", ",.0f"),
    }
    rows = [
        [label, *(number(results.mean(label, key), form) for key, form in columns.values())]
        for label in labels
    ]
    note = (
        "Coverage is the share of the items that are in any list. Gini is 0 when all are shown "
        "equally. Novelty is in bits, and higher for rarer items. Time and memory are training's."
    )
    return Table("cost", "Variety and cost", ["Model", *columns], rows, note=note)


def _short_lists(results: Results, k: int) -> list[str]:
    found = []
    for label, (run, *_) in results.runs.items():
        if missing := run.facts.get("without_list"):
            found.append(f"{label} has no list for {missing:,} of the test's users, who score 0.")
        if (longest := run.facts.get("longest_list", k)) < k:
            found.append(f"{label}'s lists have at most {longest} items, and are scored at {k}.")
    return found
