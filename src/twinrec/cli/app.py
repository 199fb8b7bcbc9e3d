"""The commands. Each imports what it needs when it runs, so that the program starts quickly."""

import os
import signal
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import CycloptsError, Parameter
from pydantic import ValidationError

from twinrec.cli import answering, experiments, shipping  # noqa: F401  They add their commands.
from twinrec.cli.shared import (
    Device,
    Flag,
    Folder,
    Json,
    Log,
    Options,
    Repeats,
    Sets,
    Threads,
    app,
    given,
    settings_of,
)
from twinrec.cli.terminal import messages, results, say, show_table
from twinrec.errors import IgnoredItems, TwinrecError, first_complaint


@app.command(sort_key=0)
def demo() -> None:
    """Train on a synthetic shop log and show what comes out."""
    import twinrec
    from twinrec.cli.reports import show_summary

    log = twinrec.demo_log()
    say(f"A synthetic shop log: {len(log):,} invented purchases.", results)
    train_part, test_part = twinrec.split(twinrec.read(log))
    model = twinrec.fit(train_part, test=test_part)
    say(console=results)
    say(f"ann bought: {', '.join(model.seen('ann'))}.", results)
    say("Recommended for ann:", results)
    lists = model.recommend("ann", k=5).select("rank", "item_id", "score")
    show_table(lists.columns, lists.rows(), results)
    say(console=results)
    show_summary(model.recipe, model.summary, results, candidates=False)
    say(console=results)
    say("Next: twinrec train YOUR.csv --out model", results)


@app.command(sort_key=1)
def inspect(log: Log, /, *, json: Json = False, reading: Options = None) -> None:
    """Show how a log is read, and what is in it."""
    from twinrec.cli.output import emit_json
    from twinrec.cli.reports import show_log
    from twinrec.data.reading import read

    (emit_json if json else show_log)(read(log, **given(reading)).describe())


@app.command(sort_key=2)
def split(
    log: Log,
    /,
    *,
    out: Path,
    by: Literal["random", "last", "latest", "time"] | None = None,
    test_size: float = 0.2,
    seed: int = 0,
    repeats: Flag = False,
    format: Literal["csv", "parquet"] = "csv",
    reading: Options = None,
) -> None:
    """Split a log into a training file and a test file.

    Args:
        out: The folder for the two files. Files that are there are never replaced.
        by: At random for each user, each user's last pair, or one cut in time. By default, time
            if the log has times, and else random.
        test_size: The share of the pairs to hold out.
        seed: Fixes a random split.
        repeats: Put a training pair in the test file too, if it happens again after the cut.
        format: The files' format.
    """
    import twinrec
    from twinrec.cli.reports import log_line
    from twinrec.data.splits import default_method
    from twinrec.recommender.export import write_new_tables

    data = twinrec.read(log, **given(reading))
    say(log_line(data.describe()))
    parts = twinrec.split(data, by, test_size, seed, repeats=repeats)
    paths = [out / f"{name}.{format}" for name in ("train", "test")]
    write_new_tables({path: part.to_frame() for path, part in zip(paths, parts, strict=True)})
    sizes = (
        f"{part.matrix.nnz:,} pairs in {path}" for path, part in zip(paths, parts, strict=True)
    )
    say(f"Split by {by or default_method(data)}: {', '.join(sizes)}.")
    users = (parts[0].user_ids.find(parts[1].user_ids.values) < 0).sum()
    items = (parts[0].item_ids.find(parts[1].item_ids.values) < 0).sum()
    say(f"Only in the test file: {users:,} users and {items:,} items.")


@app.command(sort_key=3)
def train(
    log: Log,
    /,
    *,
    out: Path | None = None,
    model: str | None = None,
    config: Path | None = None,
    set: Sets = None,
    schedule: Literal["fast", "paper"] | None = None,
    budget: str | None = None,
    epochs: int | None = None,
    dim: int | None = None,
    seed: int | None = None,
    test: str | None = None,
    items: str | None = None,
    items_encoding: str | None = None,
    device: Device = "auto",
    precision: Literal["auto", "float32"] = "auto",
    threads: Threads = None,
    resume: Flag = False,
    reading: Options = None,
) -> None:
    """Train a model on a log and save it.

    Args:
        out: The model's folder. By default twinrec-model, if there is no model there yet.
        model: A preset from twinrec models. By default auto, or twincl on the paper
            schedule or under torchrun.
        config: A TOML file of settings.
        schedule: fast, the default, or the paper's update step for step.
        budget: For auto, about how long to take on two cores, as in 30s or 1h.
        epochs: Train this many on every row, with no search. By default, validation data decides.
        dim: The length of a vector. By default, auto chooses, and most presets have 64.
        seed: Fixes every random choice. By default, 0.
        test: A log to report metrics on. It has no effect on the model.
        items: A file of titles and other item columns, to keep with the model.
        items_encoding: That file's encoding, if it is not the log's.
        precision: float32 keeps every product in float32, and is slower.
        resume: Go on from the folder's checkpoint, if it has one.
    """
    from twinrec.cli.reports import log_line, show_summary
    from twinrec.data.reading import read
    from twinrec.nn.ranks import Ranks
    from twinrec.recipes.config import resolve
    from twinrec.recommender.storage import ModelFolder
    from twinrec.training.fitting import default_model, fit

    changes = settings_of(set, schedule=schedule, budget=budget, epochs=epochs, dim=dim, seed=seed)
    ranks = Ranks.of_torchrun()
    recipe = resolve(model, config, changes, default_model(ranks, changes))
    folder = ModelFolder(out or "twinrec-model")
    folder.require_writable()
    if out is None and folder.manifest.exists():
        raise TwinrecError(f"{folder.path} already holds a model; name a folder with --out")
    source: Any = log
    options = given(reading)
    if ranks.count == 1:  # Else each rank reads its own part.
        source, options = read(log, **options), {}
        say(log_line(source.describe()))
    try:
        trained = fit(
            source,
            recipe,
            test=test,
            items=items,
            items_encoding=items_encoding,
            out=folder.path,
            resume=resume,
            device=device,
            precision=precision,
            threads=threads,
            distributed=True,
            progress=True,
            **options,
        )
    except KeyboardInterrupt:
        say("Stopped. To go on, run the same command with --resume.")
        raise
    if ranks.rank:
        return
    if ranks.count > 1:
        say(log_line(trained.data))
    show_summary(trained.recipe, trained.summary, results)
    say(f"Saved to {folder.path}.")
    if trained.summary["auto"] and not recipe.epochs:
        say(f"To train again with no search, add --config {folder.recipe}.")


@app.command(sort_key=6)
def evaluate(
    folder: Folder,
    log: Log,
    /,
    *,
    k: Annotated[list[int] | None, Parameter(name="-k")] = None,
    repeats: Repeats = False,
    json: Json = False,
    reading: Options = None,
) -> None:
    """Measure a model's lists against a test log.

    Args:
        k: A cutoff. May be repeated. By default 10, 20 and 50.
    """
    import polars as pl

    from twinrec.cli.output import emit, emit_json
    from twinrec.cli.reports import held_out_line, log_line, metric_rows
    from twinrec.data.reading import read_test
    from twinrec.ranking.metrics import CUTOFFS
    from twinrec.recommender.model import load

    model = load(folder)
    test = read_test(log, model.data, **given(reading))
    say(log_line(test.describe()))
    metrics = model.evaluate(test, k or CUTOFFS, repeats=repeats)
    say(f"Evaluated on {held_out_line(metrics)}")
    if json:
        emit_json(metrics)
    else:
        header, rows = metric_rows(metrics)
        emit([pl.DataFrame(rows, header, orient="row")], None, None)


@app.command(sort_key=7)
def models(name: str | None = None, /, *, json: Json = False) -> None:
    """List the presets, or one preset's settings.

    Args:
        name: A preset.
    """
    import polars as pl

    from twinrec.cli.output import emit, emit_json
    from twinrec.recipes.presets import PRESETS, preset_settings

    listed = [{"name": name, "description": each.description} for name, each in PRESETS.items()]
    rows = listed if name is None else preset_settings(name)
    if json:
        emit_json(rows)
    else:
        text = [{key: "" if v is None else str(v) for key, v in row.items()} for row in rows]
        emit([pl.DataFrame(text)], None, None)


def main(arguments: list[str] | None = None) -> None:
    """Run a command. A user's mistake ends in one line and a non-zero status."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        command, bound, _ = app.parse_args(
            arguments, print_error=False, exit_on_error=False, error_console=messages
        )
        with warnings.catch_warnings():
            warnings.simplefilter("always", IgnoredItems)
            warnings.showwarning = lambda message, *_: say(f"warning: {message}")
            command(*bound.args, **bound.kwargs)
        sys.stdout.flush()
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # The reader, such as head, has all that it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (CycloptsError, TwinrecError, OSError, MemoryError) as error:
        say(f"error: {_cause(error)}")
        sys.exit(2 if isinstance(error, CycloptsError) else 1)


def _cause(error: Exception) -> str:
    if isinstance(error.__cause__, ValidationError) and isinstance(error, CycloptsError):
        return first_complaint(error.__cause__)
    return " ".join(str(error).splitlines()) or "out of memory"
