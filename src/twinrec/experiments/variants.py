"""`Variant`: a model under a label, and the settings that an experiment lays over it."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from twinrec.errors import TwinrecError
from twinrec.nn import Contrast
from twinrec.recipes.config import flatten, read_toml, resolve
from twinrec.recipes.recipe import Recipe
from twinrec.recipes.settings import UnknownSetting, find_setting, with_settings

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


def recipes_of(
    variants: Sequence[Variant], file: str | os.PathLike[str] | None, changes: Mapping[str, Any]
) -> list[Recipe]:
    """From weak to strong: the file's tables, a variant's defaults, `changes`, what it fixes.

    One of `changes` goes to each model that has that setting, and some model must.
    """
    tables = {} if file is None else read_toml(Path(file))
    if loose := [key for key, table in tables.items() if not isinstance(table, dict)]:
        raise TwinrecError(f'{file} sets {loose[0]} for no model; put it under [NAME] or ["*"]')
    recipes: list[Recipe] = []
    unused = dict.fromkeys(changes.keys() - {"schedule"}, "there are no models")
    for variant in variants:
        names = [variant.label, *([variant.model] if isinstance(variant.model, str) else [])]
        layers = [flatten(tables[key]) for key in tables if any(fnmatchcase(n, key) for n in names)]
        layers += [dict(variant.defaults), shared := dict(changes), dict(variant.fixed)]
        schedules = [layer.pop("schedule") for layer in layers if "schedule" in layer]
        recipe = _base(variant, {"schedule": schedules[-1]} if schedules else {})
        if variant.contrast_of:
            donor = recipes_of([Variant.of(variant.contrast_of)], file, {})[0]
            added = (each for each in donor.objectives if isinstance(each, Contrast))
            recipe = replace(recipe, objectives=(*recipe.objectives, *added))
        for key in list(shared):
            try:
                find_setting(recipe, key)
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


def _base(variant: Variant, schedule: dict[str, str]) -> Recipe:
    model = variant.model
    if isinstance(model, Recipe):
        return replace(resolve(model, None, schedule), name=variant.label)
    return (
        resolve(None, model, schedule) if _is_file(model) else resolve(str(model), None, schedule)
    )


def _is_file(model: str | os.PathLike[str]) -> bool:
    return isinstance(model, os.PathLike) or str(model).lower().endswith(".toml")
