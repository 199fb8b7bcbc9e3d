"""`tune`: a search of a recipe's settings, on validation data alone."""

import os
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from twinrec.data.options import Reading, parse_duration
from twinrec.data.reading import read
from twinrec.errors import TwinrecError, require_extra
from twinrec.experiments.runner import key_of
from twinrec.experiments.sections import require_metric
from twinrec.files import explaining_failure, flat_toml, write_text
from twinrec.recipes.config import resolve
from twinrec.recipes.presets import PAPER_MODEL
from twinrec.recipes.recipe import Recipe
from twinrec.recipes.settings import with_settings
from twinrec.training.hardware import Hardware
from twinrec.training.length import WATCHED, Validation
from twinrec.training.memory import require_memory

_HEADER = "Written by twinrec tune."


@dataclass(frozen=True, repr=False)
class Tuned:
    """What `tune` returns. `fit(log, tuned.recipe)` trains it."""

    recipe: Recipe
    settings: dict[str, Any]  # What the search chose.
    answer: str
    trials: pl.DataFrame

    def __repr__(self) -> str:
        return self.answer


def tune(
    log: Any,
    model: str | Recipe | None = None,
    *,
    budget: str | float = "10m",
    out: str | os.PathLike[str] | None = None,
    config: str | os.PathLike[str] | None = None,
    trials: int | None = None,
    metric: str = WATCHED,
    device: str = "auto",
    threads: int | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Tuned:
    """Search the ranges that a model's parameters declare, with Optuna.

    Args:
        budget: Seconds, or a time such as "90s", "10m" or "2h". Earlier calls with `out` count.
        out: A TOML file for `fit(config=...)`. The finished trials are kept beside it.
        config: A TOML recipe to start from.
        trials: Stop after this many, if the budget lasts.
        metric: What to raise on the validation pairs.
        **options: Settings, which are then left out of the search, and options for reading.
    """
    require_extra("tune", "experiments", "optuna")
    from twinrec.experiments.trials import Trials

    require_metric(metric)
    started, seconds = time.monotonic(), parse_duration(budget, "--budget")
    if trials is not None and trials < 1:
        raise TwinrecError(f"trials must be 1 or more, not {trials}")
    reading = Reading.taken_from(options)
    recipe = resolve(PAPER_MODEL if model is config is None else model, config, options)
    path = None if out is None else Path(out).expanduser()
    start = _starting_point(path, model, config, recipe) if path else {}
    hardware, data = Hardware.choose(device), read(log, **reading)
    validation = Validation(data, recipe)
    if not len(validation.users):
        raise TwinrecError("the log is too small to tune on: no pair can be held out")
    if recipe.encoder:
        require_memory(recipe, validation.matrix, hardware.device)

    visible = sys.stderr.isatty() if progress is None else progress
    search = Trials(recipe, options.keys() - {"schedule"}, validation, hardware, metric, visible)
    journal = path and path.with_name(f"{path.name}.trials")
    with explaining_failure(journal or Path()), hardware.in_use(threads):
        search.open(journal, key_of(recipe, data.fingerprint(), metric, sorted(options)))
        search.run(started, seconds, trials)
    chosen, answer = search.outcome()
    if path:
        write_text(path, flat_toml(start | options | chosen, _HEADER, answer))
    return Tuned(with_settings(recipe, chosen), chosen, answer, search.frame())


def _starting_point(
    out: Path, model: str | Recipe | None, config: str | os.PathLike[str] | None, recipe: Recipe
) -> dict[str, str]:
    """The keys that lead from `out` to the recipe. Also refuse an `out` that would lose a file."""
    if isinstance(model, Recipe):
        raise TwinrecError("a Recipe cannot be written to out; use the result's recipe")
    if out.suffix.lower() != ".toml":
        raise TwinrecError(f"{out} must end in .toml")
    with explaining_failure(out):
        if out.exists() and not out.read_bytes().startswith(f"# {_HEADER}".encode()):
            raise TwinrecError(f"{out} exists, and tune did not write it; choose another --out")
        out.parent.mkdir(parents=True, exist_ok=True)
    if config is None:
        return {"model": recipe.name}
    base = Path(config).expanduser().resolve()
    if base == out.resolve():
        raise TwinrecError(f"{out} is the --config to start from; choose another --out")
    return {"base": os.path.relpath(base, out.resolve().parent)} | (
        {"model": model} if model else {}
    )
