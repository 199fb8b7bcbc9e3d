"""`Variant`: a model under a label, and the settings that an experiment lays over it."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from twinrec.errors import TwinrecError
from twinrec.nn import Contrast
from twinrec.recipes.config import flatten, read_toml, resolve
from twinrec.recipes.presets import PRESETS
from twinrec.recipes.recipe import Recipe
from twinrec.recipes.schedules import FAST
from twinrec.recipes.settings import UnknownSetting, find_setting, settings, with_settings

Settings = str | os.PathLike[str] | Mapping[str, Any] | None

# A label names a folder, and fills a spreadsheet's cell.
_LABEL = re.compile(r"[^\W_][\w.+=-]{0,79}")


@dataclass(frozen=True)
class Variant:
    label: str
    model: str | os.PathLike[str] | Recipe  # A preset's name, a TOML file, or a recipe.
    fixed: Mapping[str, Any] = field(default_factory=dict)  # What makes it this variant.
    defaults: Mapping[str, Any] = field(default_factory=dict)  # The caller may change these.
    contrast_of: str | None = None  # A preset whose contrast is added to the objectives.

    @classmethod
    def of(cls, model: str | os.PathLike[str] | Recipe) -> "Variant":
        if isinstance(model, Recipe):
            return cls(model.name, model)
        return cls(Path(model).stem if _is_file(model) else str(model), model)


def require_labels(labels: Sequence[str]) -> None:
    for number, label in enumerate(labels):
        if not isinstance(label, str) or not _LABEL.fullmatch(label):
            raise TwinrecError(
                f"{label!r} cannot name a model; use up to 80 letters, digits and . _ + = -, "
                "starting with a letter or a digit"
            )
        if label.casefold() in (other.casefold() for other in labels[:number]):
            raise TwinrecError(f"two models are called {label}; give each its own name")


def read_tables(given: Settings, labels: Iterable[str]) -> dict[str, Any]:
    """A table's name is a model's, a label or a pattern. `labels` may be of runs not asked for."""
    tables = read_toml(Path(given)) if isinstance(given, str | os.PathLike) else dict(given or {})
    known = [*PRESETS, *labels]
    for key, table in tables.items():
        if not isinstance(table, dict):
            raise TwinrecError(f'--settings has {key} for no model; put it under [NAME] or ["*"]')
        if not any(fnmatchcase(name, key) for name in known):
            raise TwinrecError(f"--settings has a table [{key}], and no model has that name")
    return tables


def recipes_of(
    variants: Sequence[Variant], tables: Mapping[str, Any], changes: Mapping[str, Any]
) -> list[Recipe]:
    """From weak to strong: the tables, a variant's defaults, `changes`, and what a variant fixes.

    One of `changes` goes to each model that has that setting, and some model must.
    """
    recipes: list[Recipe] = []
    unused = dict.fromkeys(changes.keys() - {"schedule"}, "there are no models")
    for variant in variants:
        names = [variant.label, *([variant.model] if isinstance(variant.model, str) else [])]
        layers = [flatten(tables[key]) for key in tables if any(fnmatchcase(n, key) for n in names)]
        layers += [dict(variant.defaults), shared := dict(changes), dict(variant.fixed)]
        schedules = [layer.pop("schedule") for layer in layers if "schedule" in layer]
        recipe = _base(variant, {"schedule": schedules[-1]} if schedules else {})
        if variant.contrast_of:
            donor = recipes_of([Variant.of(variant.contrast_of)], tables, {})[0]
            added = (each for each in donor.objectives if isinstance(each, Contrast))
            recipe = replace(recipe, objectives=(*recipe.objectives, *added))
        for key in list(shared):
            try:
                setting = find_setting(recipe, key)
                if setting.route == ("encoder", "layers") and not setting.value:
                    raise UnknownSetting(f"{recipe.name} has no layers")  # Or it would not be mf.
                unused.pop(key, None)
            except UnknownSetting as error:
                del shared[key]
                if key in unused and (recipe.encoder or not recipes):
                    unused[key] = str(error)
        for layer in layers:
            recipe = with_settings(recipe, layer)
        recipes.append(recipe)
    if unused:
        raise TwinrecError(next(iter(unused.values())))
    return recipes


def departures(variants: Sequence[Variant], recipes: Sequence[Recipe]) -> str:
    """In words, the settings that are not each model's own."""
    lines = []
    for variant, recipe in zip(variants, recipes, strict=True):
        own = {
            each.key: each.value
            for each in settings(
                _base(
                    variant,
                    {} if isinstance(variant.model, Recipe) else {"schedule": recipe.schedule.name},
                )
            )
        }
        changed = [
            f"{each.key} = {each.value}"
            for each in settings(recipe)
            if own.get(each.key, each.value) != each.value
        ]
        changed += [f"the {recipe.schedule.name} schedule"] * (recipe.schedule.name != FAST.name)
        if changed and (recipe.encoder or variant.model != "popular"):
            lines.append(f"{variant.label} has {', '.join(changed)}.")
    return " ".join(lines)


def _base(variant: Variant, schedule: dict[str, str]) -> Recipe:
    model = variant.model
    if isinstance(model, Recipe):
        return replace(resolve(model, None, schedule), name=variant.label)
    return (
        resolve(None, model, schedule) if _is_file(model) else resolve(str(model), None, schedule)
    )


def _is_file(model: str | os.PathLike[str]) -> bool:
    return isinstance(model, os.PathLike) or str(model).lower().endswith(".toml")
