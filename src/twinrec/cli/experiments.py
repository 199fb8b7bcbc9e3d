"""The commands that compare, tune, reproduce and report."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

import twinrec
from twinrec.cli.shared import (
    Device,
    Folder,
    Log,
    Options,
    Repeats,
    Sets,
    Threads,
    app,
    given,
    settings_of,
)
from twinrec.cli.terminal import say
from twinrec.errors import TwinrecError

if TYPE_CHECKING:
    from twinrec.data.interactions import Interactions
    from twinrec.experiments.comparing import Comparison

Schedule = Annotated[
    Literal["fast", "paper"] | None, Parameter(help="fast, or the paper's update step for step.")
]
Epochs = Annotated[
    int | None, Parameter(help="Train this many. By default, validation data decides.")
]
Dim = Annotated[int | None, Parameter(help="The length of a vector.")]
Seed = Annotated[int | None, Parameter(help="The first seed. By default, 0.")]
Seeds = Annotated[int, Parameter(help="Runs of each model, each with the next seed.")]
Settings = Annotated[Path | None, Parameter(help="A TOML file with a table for each model.")]
Metric = Annotated[
    str, Parameter(help="recall, ndcg, precision, map, mrr or hit_rate, at 10, 20 or 50.")
]


@app.command(sort_key=20)
def compare(
    log: Log,
    /,
    *,
    out: Path,
    models: list[str] | None = None,
    test: str | None = None,
    seeds: Seeds = 1,
    lists: list[str] | None = None,
    metric: Metric = "recall@20",
    by: Literal["random", "last", "latest", "time"] | None = None,
    test_size: float | None = None,
    repeats: Repeats = False,
    settings: Settings = None,
    set: Sets = None,
    schedule: Schedule = None,
    epochs: Epochs = None,
    dim: Dim = None,
    seed: Seed = None,
    device: Device = "auto",
    threads: Threads = None,
    reading: Options = None,
) -> None:
    """Train models on one split, and report which is best.

    Args:
        out: The folder for the results. The same command goes on from its finished runs.
        models: Presets or TOML files, as in twincl,lightgcn,mine.toml. popular is always added.
        test: The test log. Without one, the log is split.
        lists: Another system's recommendations, as NAME=FILE. May be repeated.
        by: How to split: by default in time if the log has times, and else at random.
        test_size: The share of the pairs to hold out. By default, 0.2.
    """
    from twinrec.experiments.variants import require_labels

    named = [each.partition("=") for each in lists or []]
    if bad := [name for name, _, file in named if not file]:
        raise TwinrecError(f"--lists takes NAME=FILE, not {bad[0]!r}")
    require_labels([name for name, _, _ in named])
    with _resumable():
        comparison = twinrec.compare(
            _read(log, reading),
            ",".join(models or []),
            out=out,
            test=test,
            seeds=seeds,
            lists={name: file for name, _, file in named},
            metric=metric,
            by=by,
            test_size=test_size,
            repeats=repeats,
            settings=settings,
            device=device,
            threads=threads,
            progress=True,
            **settings_of(set, schedule=schedule, epochs=epochs, dim=dim, seed=seed),
        )
    _show(comparison)


@app.command(sort_key=21)
def tune(
    log: Log,
    /,
    *,
    out: Path,
    model: str | None = None,
    config: Path | None = None,
    budget: str = "10m",
    trials: int | None = None,
    metric: Metric = "ndcg@20",
    set: Sets = None,
    schedule: Schedule = None,
    epochs: Epochs = None,
    dim: Dim = None,
    seed: Seed = None,
    device: Device = "auto",
    threads: Threads = None,
    reading: Options = None,
) -> None:
    """Search a model's settings on validation data. A setting that you give is not searched.

    Args:
        out: The TOML file to write, for train --config.
        model: A preset from twinrec models.
        config: A TOML recipe to start from.
        budget: The time to spend, as in 90s, 10m or 2h. Earlier runs with this --out count.
        trials: Stop after this many, if the budget lasts.
    """
    with _resumable():
        tuned = twinrec.tune(
            _read(log, reading),
            model,
            budget=budget,
            out=out,
            config=config,
            trials=trials,
            metric=metric,
            device=device,
            threads=threads,
            progress=True,
            **settings_of(set, schedule=schedule, epochs=epochs, dim=dim, seed=seed),
        )
    say(tuned.answer)
    say(f"Saved to {out}. Train with --config {out}.")


@app.command(sort_key=22)
def reproduce(
    study: list[str] | None = None,
    /,
    *,
    data: str | None = None,
    out: Path | None = None,
    test: str | None = None,
    seeds: Seeds = 1,
    protocol: Literal["honest", "best-on-test"] = "honest",
    settings: Settings = None,
    set: Sets = None,
    schedule: Schedule = None,
    epochs: Epochs = None,
    dim: Dim = None,
    seed: Seed = None,
    device: Device = "auto",
    threads: Threads = None,
    reading: Options = None,
) -> None:
    """Regenerate the papers' tables and figures, or list them with their times.

    Args:
        study: Names from the list, patterns such as 'gcl-*', or all.
        data: A public data set's name, or any log.
        out: The folder for the results. Studies in one folder share their runs.
        test: The test log. By default a public set's own, and else a fifth of the log.
        protocol: best-on-test is the papers' own. It reports each run's best epoch on the test
            log, and drops the test's items that training lacks.
    """
    from twinrec.cli.output import emit

    if not study:
        emit([twinrec.studies(data, **given(reading))], None, None)
        say(f"Minutes are for {data or 'yelp2018'} on one core. Studies in one folder share runs.")
        return
    if data is None or out is None:
        raise TwinrecError("a study needs --data, such as yelp2018 or a log, and --out DIR")
    with _resumable():
        comparison = twinrec.reproduce(
            study,
            data,
            out=out,
            test=test,
            seeds=seeds,
            protocol=protocol,
            settings=settings,
            device=device,
            threads=threads,
            progress=True,
            **settings_of(set, schedule=schedule, epochs=epochs, dim=dim, seed=seed),
            **given(reading),
        )
    _show(comparison)


@app.command(sort_key=23)
def report(
    folder: Folder,
    /,
    *,
    out: Path | None = None,
    test: str | None = None,
    repeats: Repeats = False,
    users: int = 6,
    reading: Options = None,
) -> None:
    """Write a page about one trained model.

    Args:
        out: The HTML file. By default, report.html in the model's folder.
        test: A log to measure on. By default, the figures are those that training recorded.
        users: How many users to show with their history and their list.
    """
    path = twinrec.report(folder, out, test=test, repeats=repeats, users=users, **given(reading))
    say(f"Wrote {path}.")


def _read(log: str, reading: Options) -> "Interactions":
    from twinrec.cli.reports import log_line

    data = twinrec.read(log, **given(reading))
    say(log_line(data.describe()))
    return data


@contextmanager
def _resumable() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        say("Stopped. The same command goes on from the finished runs.")
        raise


def _show(comparison: "Comparison") -> None:
    from twinrec.cli.output import emit

    emit([comparison.standings], None, None)
    say(comparison.answer)
    say(f"Wrote {comparison.report}.")
    if comparison.failed:
        causes = "; ".join(f"{name}: {cause}" for name, cause in comparison.failed.items())
        raise TwinrecError(f"some runs failed, and the report has the others; {causes}")
