"""Parts from plain data, such as `{type = "LightGCN", layers = 2}`."""

import importlib
import importlib.util
import json
import re
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from twinrec import nn
from twinrec.errors import TwinrecError
from twinrec.nn.parts import Part
from twinrec.recipes import blending, closed_form
from twinrec.recipes.recipe import Recipe
from twinrec.recipes.schedules import Schedule


def build(fields: dict[str, Any], folder: Path) -> dict[str, Any]:
    """A `type` is a built-in part's name, `file.py:Class` in `folder`, or `module:Class`."""
    modules: dict[str, ModuleType] = {}  # So that a file runs once, and its classes stay equal.

    def find(name: str) -> type[Part]:
        source, _, attribute = name.rpartition(":")
        if source and source not in modules:
            modules[source] = _load(source, folder)
        homes = [modules[source]] if source else [nn, closed_form, blending]
        parts: dict[str, type[Part]] = {
            key: each for home in homes for key, each in vars(home).items() if _is_part(each)
        }
        if attribute not in parts:
            own = [key for key in parts if not source or key not in vars(nn)]
            raise TwinrecError(
                f"there is no part {name!r}; choose one of {', '.join(sorted(own))}"
                + ("" if source else ", or your own as file.py:Class")
            )
        return parts[attribute]

    def convert(value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(convert, value))
        if not isinstance(value, dict):
            return value
        if not isinstance(name := value.get("type"), str):
            raise TwinrecError(f'the part {value} needs a type, such as type = "LightGCN"')
        kind = find(name)
        arguments = {key: convert(each) for key, each in value.items() if key != "type"}
        try:
            return kind(**arguments)
        except TwinrecError as error:
            raise TwinrecError(f"{name}: {error}") from None

    return {name: convert(value) for name, value in fields.items()}


def rebuild(described: dict[str, Any]) -> Recipe:
    """A manifest's recipe. A part of the user's own is refused: a manifest must run no code."""
    if own := re.search(r'"type": "[^"]*:(\w+)"', json.dumps(described)):
        raise TwinrecError(
            f"the model has a part of your own, {own[1]}; give its recipe as --config"
        )
    skipped = "type", "schedule", "auto"  # The choices are made.
    values = {key: value for key, value in described.items() if key not in skipped}
    schedule = {key: value for key, value in described["schedule"].items() if key != "type"}
    return Recipe(schedule=Schedule(**schedule), **build(values, Path()))


def _is_part(value: Any) -> bool:
    bases = Part, nn.Encoder, nn.Layered, nn.Objective, nn.View, closed_form.ClosedForm
    return isinstance(value, type) and issubclass(value, Part) and value not in bases


def _load(source: str, folder: Path) -> ModuleType:
    if not source.endswith(".py"):
        try:
            return importlib.import_module(source)
        except ModuleNotFoundError as error:
            raise TwinrecError(f"cannot import {source}: {error}") from None
    path = folder / source
    spec = importlib.util.spec_from_file_location(f"twinrec_user_{path.stem}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise TwinrecError(f"the recipe names {source}, but there is no file at {path}")
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
