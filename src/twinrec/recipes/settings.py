"""A recipe's parameters by name, derived from where each part declares them."""

import difflib
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar, get_args

from twinrec.errors import TwinrecError
from twinrec.nn.parts import Around, Part, Range
from twinrec.recipes.recipe import Recipe

_AnyPart = TypeVar("_AnyPart", bound=Part)
_Route = tuple[str | int, ...]  # Attribute names and tuple positions, from the recipe down.


class UnknownSetting(TwinrecError):
    pass


class Setting(NamedTuple):
    key: str  # Such as "dim" or "contrast.temperature".
    value: Any
    meaning: str
    route: _Route
    search: Range | Around | None  # Where `tune` looks.
    is_whole: bool


def settings(recipe: Recipe) -> list[Setting]:
    """Every parameter that can be set. A second part of one kind is numbered: `contrast2`."""
    found = []
    counts: dict[str, int] = {}
    for route, part in _parts(recipe, ()):
        kind = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", "_", type(part).__name__).lower()
        counts[kind] = counts.get(kind, 0) + 1
        prefix = f"{kind}{counts[kind] if counts[kind] > 1 else ''}." if route else ""
        for name, field in part.__pydantic_fields__.items():
            value = getattr(part, name)
            if name not in part.structure and not _children(value):
                meaning = field.description or ""
                search = next((m for m in field.metadata if isinstance(m, Range | Around)), None)
                whole = int in (field.annotation, *get_args(field.annotation))
                found.append(Setting(prefix + name, value, meaning, (*route, name), search, whole))
    return found


def with_settings(recipe: Recipe, changes: Mapping[str, Any]) -> Recipe:
    """Change parameters by key. The part's name may be left out if one part in use has the key."""
    found = [find_setting(recipe, key) for key in changes]
    by_route = dict(zip((each.route for each in found), changes.values(), strict=True))
    if recipe.auto:
        keys = {each.key for each in found}.union(recipe.auto.given)
        by_route["auto", "given"] = tuple(sorted(keys))
    return _rebuild(recipe, by_route)


def decided(recipe: Recipe) -> dict[str, Any]:
    """The settings of `auto` that were given, or that its search has chosen."""
    keys = recipe.auto.given if recipe.auto else ()
    return {each.key: each.value for each in settings(recipe) if each.key in keys}


def every_part(part: Part) -> list[Part]:
    return [each for _, each in _parts(part, ())]


def describe(part: Any) -> Any:
    """A recipe or part as plain data, for the manifest."""
    if isinstance(part, Part):
        values = {name: describe(getattr(part, name)) for name in part.__pydantic_fields__}
        home = type(part).__module__
        prefix = "" if home.startswith("twinrec.") else f"{home}:"
        return {"type": prefix + type(part).__name__, **values}
    return [describe(each) for each in part] if isinstance(part, tuple) else part


def _children(value: Any) -> list[tuple[_Route, Part]]:
    if isinstance(value, tuple):
        return [((number,), each) for number, each in enumerate(value) if isinstance(each, Part)]
    return [((), value)] if isinstance(value, Part) else []


def _parts(part: Part, route: _Route) -> Iterator[tuple[_Route, Part]]:
    yield route, part
    for name in part.__pydantic_fields__:
        for steps, child in _children(getattr(part, name)):
            yield from _parts(child, (*route, name, *steps))


def find_setting(recipe: Recipe, key: str) -> Setting:
    known, key = settings(recipe), key.replace("-", "_")
    matches = [each for each in known if each.key == key] or [
        each for each in known if each.key.endswith(f".{key}")
    ]
    off = {each.route[:-1] for each in known if each.route[-1] == "weight" and not each.value}
    matches = [each for each in matches if each.route[:2] not in off] or matches
    if len(matches) > 1:
        raise TwinrecError(f"{key!r} could be {' or '.join(each.key for each in matches)}")
    if not matches:
        names = {name for each in known for name in (each.key, each.key.rpartition(".")[2])}
        short = dict.fromkeys(each.key.rpartition(".")[2] for each in known)
        close = difflib.get_close_matches(key, names, n=1)
        hint = f"did you mean {close[0]!r}?" if close else f"it has {', '.join(short)}"
        raise UnknownSetting(f"{recipe.name} has no setting {key!r}; {hint}")
    return matches[0]


def _rebuild(part: _AnyPart, changes: Mapping[_Route, Any]) -> _AnyPart:
    """Apply a part's changes at once, so that values which depend on each other are checked so."""

    def changed(value: Any, below: Mapping[_Route, Any]) -> Any:
        if () in below:
            return None if below[()] == "none" else below[()]
        if below and isinstance(value, tuple):
            return tuple(changed(each, _under(below, n)) for n, each in enumerate(value))
        return _rebuild(value, below) if below else value

    names = {str(route[0]) for route in changes}
    return replace(part, **{n: changed(getattr(part, n), _under(changes, n)) for n in names})


def _under(changes: Mapping[_Route, Any], step: str | int) -> dict[_Route, Any]:
    return {route[1:]: value for route, value in changes.items() if route[0] == step}
