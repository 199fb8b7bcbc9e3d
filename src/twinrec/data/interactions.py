"""`Interactions`: a log as a sparse users × items matrix with its raw ids."""

import hashlib
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import or_
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import sparse

from twinrec.data.ids import Ids
from twinrec.errors import TwinrecError

NO_TIME = np.iinfo(np.int64).min  # Sorts first, and is NumPy's NaT.


@dataclass
class Report:
    """How a log was read."""

    source: str = ""
    form: str = ""
    rows: int = 0
    options: dict[str, Any] = field(default_factory=dict)  # The `Reading` options given.
    has_header: bool = True
    columns: dict[str, str] = field(default_factory=dict)  # By role.
    skipped: dict[str, int] = field(default_factory=dict)  # Rows, by reason.
    events: dict[str, int] = field(default_factory=dict)  # Rows counted, by event type.
    notes: list[str] = field(default_factory=list)
    tallies: Counter[str] = field(default_factory=Counter)  # Notes with a {} for their count.
    time_problem: str | None = None  # Why the time column cannot order the log.

    @classmethod
    def of_shards(cls, reports: list[Self]) -> Self:
        """Each shard counts its own rows, but a plain note may come from all of them."""
        counts: dict[str, Any] = {name: Counter() for name in ("skipped", "events", "tallies")}
        for name, total in counts.items():
            for report in reports:
                total.update(getattr(report, name))
        notes = list(reduce(or_, (Counter(report.notes) for report in reports)).elements())
        return replace(reports[0], rows=sum(each.rows for each in reports), notes=notes, **counts)

    def facts(self) -> dict[str, Any]:
        facts = vars(self).copy()
        counted = [note.format(f"{n:,}") for note, n in facts.pop("tallies").items() if n]
        return facts | {"notes": self.notes + counted}


@dataclass(frozen=True)
class Timeline:
    """For each pair, in the matrix's order: its first time and its last."""

    microseconds: NDArray[np.int64]
    latest: NDArray[np.int64]


@dataclass(frozen=True, repr=False)
class Interactions:
    """The distinct (user, item) pairs of a log. The matrix holds their weights, 1 by default."""

    user_ids: Ids
    item_ids: Ids
    matrix: sparse.csr_array
    timeline: Timeline | None = None
    report: Report = field(default_factory=Report)
    rows: NDArray[np.int32] | None = None  # Each pair's first row in the log.

    def __repr__(self) -> str:
        users, items = self.matrix.shape
        return f"Interactions({users:,} users, {items:,} items, {self.matrix.nnz:,} pairs)"

    def require_timeline(self, purpose: str) -> Timeline:
        if self.timeline is None:
            problem = self.report.time_problem or "the log has none; name it with --time-col"
            raise TwinrecError(f"{purpose} needs the time column, but {problem}")
        return self.timeline

    def pair_users(self) -> NDArray[np.int32]:
        """The user of each pair. `matrix.indices` is its item."""
        return np.repeat(np.arange(len(self.user_ids), dtype=np.int32), np.diff(self.matrix.indptr))

    @property
    def has_order(self) -> bool:
        return self.rows is not None or self.timeline is not None

    def in_order(self, by_user: bool = False) -> NDArray[np.uint32]:
        """The pairs' positions in order of time, and then of row."""
        times = self.timeline.microseconds if self.timeline else None
        columns = {"user": self.pair_users() if by_user else None, "time": times, "row": self.rows}
        keys = pl.DataFrame({name: each for name, each in columns.items() if each is not None})
        if by_user and times is None:  # One key sorts several times as fast as two.
            keys = keys.select(pl.col("user").cast(pl.Int64) * 2**31 + pl.col("row"))
        return keys.select(pl.arg_sort_by(keys.columns)).to_series().to_numpy()

    def select(self, keep: NDArray[np.bool_]) -> Self:
        """Keep some pairs, and every id at its position."""
        matrix, timeline = self.matrix, self.timeline
        starts = np.searchsorted(np.flatnonzero(keep), matrix.indptr).astype(np.int32)
        kept = sparse.csr_array((matrix.data[keep], matrix.indices[keep], starts), matrix.shape)
        timeline = timeline and Timeline(*(column[keep] for column in vars(timeline).values()))
        rows = None if self.rows is None else self.rows[keep]
        return replace(self, matrix=kept, timeline=timeline, rows=rows)

    def sample(self, share: float, seed: int) -> Self:
        """About this share of the users, with all their pairs."""
        if share >= 1:
            return self
        keep = np.random.default_rng(seed).random(len(self.user_ids)) < share
        return self.select(np.repeat(keep, np.diff(self.matrix.indptr))).compact()

    def most_popular(self, count: int) -> Self:
        """The pairs of this many items."""
        degrees = np.bincount(self.matrix.indices, minlength=len(self.item_ids))
        keep = np.zeros(len(degrees), bool)
        keep[np.argsort(-degrees, kind="stable")[:count]] = True
        return self.select(keep[self.matrix.indices]).compact()

    def compact(self) -> Self:
        """Drop the users and items that have no pair."""
        matrix = self.matrix
        users = np.diff(matrix.indptr) > 0
        items = np.zeros(matrix.shape[1], bool)
        items[matrix.indices] = True
        if users.all() and items.all():
            return self
        columns = (np.cumsum(items, dtype=np.int32) - 1)[matrix.indices]
        starts = matrix.indptr[np.append(users, True)]
        return replace(
            self,
            user_ids=Ids(self.user_ids.values.filter(users)),
            item_ids=Ids(self.item_ids.values.filter(items)),
            matrix=sparse.csr_array((matrix.data, columns, starts), (users.sum(), items.sum())),
        )

    def to_frame(self) -> pl.DataFrame:
        """One row a pair: user_id, item_id, and any time and weight. In order of time or row."""
        frame = pl.DataFrame(
            {
                "user_id": self.user_ids.values.gather(self.pair_users()),
                "item_id": self.item_ids.values.gather(self.matrix.indices),
            }
        )
        if (self.matrix.data != 1).any():
            # Undamped, so that reading it with weight_col="weight" gives these weights again.
            frame = frame.with_columns(weight=np.exp2(self.matrix.data, dtype=float) - 1)
        if self.timeline is not None:
            times = self.timeline.microseconds
            frame = frame.with_columns(time=pl.Series(times.view("datetime64[us]")))
        return frame[self.in_order()] if self.has_order else frame

    def fingerprint(self) -> str:
        """A digest of the ids, pairs, weights and times."""
        digest = hashlib.sha256()
        for ids in self.user_ids, self.item_ids:
            digest.update(ids.values.cast(pl.String).str.join("\0").item().encode())
        for array in self.matrix.indptr, self.matrix.indices, self.matrix.data:
            digest.update(array.data)
        if self.timeline is not None:
            digest.update(self.timeline.microseconds.data)
        return digest.hexdigest()

    def describe(self) -> dict[str, Any]:
        """Counts, density, degrees, the time span and how the log was read, ready for JSON."""
        span = None
        if self.timeline is not None:
            times = self.timeline.microseconds[self.timeline.microseconds != NO_TIME]
            span = [str(np.datetime64(int(t) // 10**6, "s")) for t in (times.min(), times.max())]
        per_item = np.bincount(self.matrix.indices, minlength=self.matrix.shape[1])
        sizes = degree_facts(np.diff(self.matrix.indptr), per_item)
        return {**sizes, "time_span": span, **self.report.facts()}


def degree_facts(per_user: NDArray[np.integer], per_item: NDArray[np.integer]) -> dict[str, Any]:
    pairs = int(per_user.sum(dtype=np.int64))
    return {
        "users": len(per_user),
        "items": len(per_item),
        "pairs": pairs,
        "density": pairs / len(per_user) / len(per_item),
        "items_per_user": _spread(per_user),
        "users_per_item": _spread(per_item),
    }


def _spread(degrees: NDArray[np.integer]) -> dict[str, int]:
    marks = {"min": 0, "p10": 10, "median": 50, "p90": 90, "p99": 99, "max": 100}
    values = np.percentile(degrees, list(marks.values()), method="lower")
    return dict(zip(marks, values.tolist(), strict=True))
