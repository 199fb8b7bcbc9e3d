"""Which items a list may hold: conditions on item columns, and a cap for each category."""

import operator
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from twinrec.data.ids import as_list
from twinrec.errors import TwinrecError, Unknown
from twinrec.ranking.topk import Lists, Positions, joined, places_in_runs
from twinrec.recommender.ranker import Mask

CONDITION = r"^([^=!<>]+)(==?|!=|<=|>=|<|>)([^=<>][\s\S]*)?$"
CAP = r"^([\s\S]*)= *([1-9][0-9]{0,8}) *$"
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_ENTRIES_AT_ONCE = 2_000_000


def matching(catalog: pl.DataFrame | None, where: Any) -> Mask:
    """The items that meet every condition. Several `=` on one column mean any of those values."""
    wanted: dict[tuple[str, str], list[str]] = {}
    for name, sign, value in _conditions(where):
        wanted.setdefault((name, sign), []).extend(value)
    tests = []
    for (name, sign), values in wanted.items():
        cells = _column(catalog, name)
        if sign in _ORDERS:
            tests += [_compared(cells, _ORDERS[sign], value) for value in values]
        else:
            tests.append(_among(cells, values) == (sign == "="))
    return np.asarray(np.logical_and.reduce(tests))


def holds_values(cells: pl.Series) -> bool:
    return not cells.dtype.is_nested() and cells.dtype not in (pl.Binary, pl.Duration)


def groups_of(cells: pl.Series) -> Positions:
    """A number from 1 for each distinct value, and 0 for an empty cell."""
    return _comparable(cells).replace("", None).rank("dense").fill_null(0).cast(pl.Int64).to_numpy()


class Cap(NamedTuple):
    """At most `most` items from each group. Group 0, of the empty cells, has no cap."""

    groups: Positions
    most: int

    @classmethod
    def of(cls, catalog: pl.DataFrame | None, cap: Any) -> "Cap":
        is_one = isinstance(cap, Mapping) and len(cap) == 1
        text = "{}={}".format(*next(iter(cap.items()))) if is_one else cap
        if not isinstance(text, str) or not (found := re.match(CAP, text)):
            raise TwinrecError(f"a cap is one column and a count, as in category=2; not {cap!r}")
        return cls(groups_of(_column(catalog, found[1].strip())), int(found[2]))

    def lists(
        self, rank: Callable[[Positions, int], Lists], count: int, k: int, denied: Mask | None
    ) -> Lists:
        """Rank `count` rows ever deeper, until each has k items under the cap or has run out."""
        sizes = np.bincount(self.groups if denied is None else self.groups[~denied], minlength=1)
        k = max(min(k, int(sizes[0] + sizes[1:].clip(max=self.most).sum())), 1)
        rows, depth, done = np.arange(count), 4 * k, []
        while True:
            short = []
            for part in np.array_split(rows, -(-len(rows) * depth // _ENTRIES_AT_ONCE) or 1):
                deep = rank(part, depth)
                kept = self._applied(deep, k)
                found, ranked = (np.bincount(x.rows, minlength=len(part)) for x in (kept, deep))
                goes_on = (found < k) & (ranked == depth)
                done.append(kept.select(~goes_on[kept.rows]).of_rows(part))
                short.append(part[goes_on])
            rows, depth = np.concatenate(short), min(8 * depth, len(self.groups) + 1)
            if not len(rows):
                return joined(done)

    def _applied(self, lists: Lists, k: int) -> Lists:
        groups = self.groups[lists.items]
        keys = lists.rows * len(self.groups) + lists.rows + groups
        order = keys.argsort(kind="stable")
        places = np.empty_like(order)
        places[order] = places_in_runs(keys[order])
        lists = lists.select((places <= self.most) | (groups == 0))
        lists = lists._replace(ranks=places_in_runs(lists.rows))
        return lists.select(lists.ranks <= k)


def _conditions(where: Any) -> Iterator[tuple[str, str, list[str]]]:
    if isinstance(where, Mapping):
        for name, values in where.items():
            yield name, "=", [str(value) for value in as_list(values)]
        return
    for text in as_list(where):
        if not isinstance(text, str) or not (found := re.match(CONDITION, text)):
            raise TwinrecError(f"a condition is like category=books or price<20; not {text!r}")
        yield found[1].strip(), found[2].replace("==", "="), [(found[3] or "").strip()]


def _column(catalog: pl.DataFrame | None, name: str) -> pl.Series:
    if catalog is None:
        raise Unknown(f"the model has no item column {name!r}; train it with --items FILE")
    if name not in catalog.columns:
        raise Unknown(f"the model has no item column {name!r}; it has {', '.join(catalog.columns)}")
    cells = catalog[name]
    if not holds_values(cells):
        raise TwinrecError(f"the item column {name!r} is of type {cells.dtype}, and not of values")
    return cells


def _text(cells: pl.Series) -> pl.Series:
    return cells.cast(pl.String).str.strip_chars().fill_null("")


def _comparable(cells: pl.Series) -> pl.Series:
    """Cells as text, in which Books is books and 5.0 is 5."""
    text = _text(cells).str.to_lowercase()
    return text.str.replace(r"^(-?\d+)(?:\.0+|(\.\d*[1-9])0+)$", "${1}${2}")


def _among(cells: pl.Series, values: list[str]) -> Mask:
    wanted = _comparable(pl.Series(values, dtype=pl.String)).to_list()
    return _comparable(cells).is_in(wanted).to_numpy()


def _compared(cells: pl.Series, compare: Callable[[Any, Any], Any], value: str) -> Mask:
    """As numbers if the value is one. Else it is a date such as 2024-03-14, which sorts as text."""
    text = _text(cells).replace("", None)
    bound = pl.Series([value]).cast(float, strict=False).fill_nan(None).item()
    if bound is not None:
        values, kind = text.cast(float, strict=False), "number"
    elif re.match(date := r"^\d{4}-\d\d-\d\d", value):
        values = text.str.head(len(value)).set(~text.str.contains(date).fill_null(False), None)
        bound, kind = value, "date such as 2024-03-14"
    else:
        raise TwinrecError(f"{value!r} is neither a number nor a date such as 2024-03-14")
    if len(bad := text.filter(values.is_null()).drop_nulls()):
        raise TwinrecError(
            f"the item column {cells.name!r} holds {bad[0]!r}, which is not a {kind}"
        )
    values = values.fill_nan(None) if kind == "number" else values
    return np.asarray(compare(values, bound).fill_null(False).to_numpy())
