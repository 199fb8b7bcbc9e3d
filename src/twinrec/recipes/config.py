"""From a model's name, a TOML file and keywords to one recipe."""

import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from twinrec.errors import TwinrecError
from twinrec.recipes.building import build
from twinrec.recipes.presets import DEFAULT_MODEL, PAPER_MODEL, preset
from twinrec.recipes.recipe import Recipe
from twinrec.recipes.schedules import FAST, PAPER, schedule_named
from twinrec.recipes.settings import with_settings

_NOT_SETTINGS = re.compile(
    r"log|data|study|models?|out|test|test_size|by|seeds|lists|metric|repeats|settings|config"
    r"|protocol|budget|trials|device|threads|progress"
)
_PARTS = ("encoder", "objectives", "closed_forms")


def resolve(
    model: str | Recipe | None,
    config: str | os.PathLike[str] | None,
    changes: Mapping[str, Any],
    default: str = DEFAULT_MODEL,
    _within: tuple[Path, ...] = (),
) -> Recipe:
    """`changes` win over the file, and the file over its `base` file or the preset."""
    tables, changes = {} if config is None else read_toml(Path(config)), dict(changes)
    base = tables.pop("base", None)
    parts = {name: tables.pop(name) for name in _PARTS if name in tables}
    file_model, file_schedule = tables.pop("model", None), tables.pop("schedule", None)
    from_file = flatten(tables)
    if isinstance(file_schedule, dict):  # [schedule] holds settings, and perhaps its name.
        file_schedule, settings = file_schedule.pop("name", None), file_schedule
        from_file |= flatten({"schedule": settings})
    model = model or file_model
    schedule = changes.pop("schedule", file_schedule)
    if config is not None and base is not None:
        path = Path(config).expanduser().parent / str(base)
        if path.resolve() in _within:
            raise TwinrecError(f"{path} is its own base")
        first = {"schedule": schedule} if schedule else {}
        recipe = model = resolve(model, path, first, default, (*_within, path.resolve()))
    elif isinstance(model, Recipe):
        recipe = replace(model, schedule=schedule_named(schedule)) if schedule else model
    else:
        default = PAPER_MODEL if schedule == PAPER.name else default
        recipe = preset(model or default, schedule or FAST.name)
    if config is not None and parts:
        built = build(parts, Path(config).expanduser().parent)
        make = partial(replace, recipe) if model else partial(Recipe, schedule=recipe.schedule)
        recipe = make(name=Path(config).stem, auto=None, **built)
    if "budget" in changes and recipe.auto is None:
        raise TwinrecError(f"--budget is for the model auto; to search {recipe.name}, use tune")
    changed = with_settings(
        recipe, {k: v for k, v in from_file.items() if k not in changes} | changes
    )
    if "budget" in changes and changed.epochs:
        where = f" in {config}" * ("epochs" in from_file and "epochs" not in changes)
        raise TwinrecError(
            f"--budget buys a search, and with epochs set{where} there is none; give only one"
        )
    return changed


def parse_assignments(assignments: Iterable[str]) -> dict[str, str]:
    """KEY=VALUE pairs. Each parameter's declared type reads its value."""
    changes = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise TwinrecError(f"--set takes KEY=VALUE, not {assignment!r}")
        if _NOT_SETTINGS.fullmatch(key.strip()):
            raise TwinrecError(f"{key.strip()} is not a setting; give it as an option of its own")
        changes[key.strip()] = value.strip()
    return changes


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.expanduser().read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise TwinrecError(f"cannot read {path} as TOML: {cause}") from None


def flatten(tables: dict[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in tables.items():
        entries = value.items() if isinstance(value, dict) else [("", value)]
        flat |= {f"{name}.{key}".rstrip("."): each for key, each in entries}
    return flat
