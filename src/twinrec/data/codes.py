"""Columns as small integer codes into their distinct values."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from twinrec.data.ids import WHOLE_FLOAT, Ids
from twinrec.errors import TwinrecError

MAX_ID_BYTES = 4096
_SLOTS = 1 << 22


@dataclass(frozen=True)
class Shard:
    """One of `count` parts of a log, each with all the rows of some users."""

    number: int = 0
    count: int = 1

    def holds(self, users: pl.Series) -> pl.Series:
        """Spellings of one id, such as " 17" and 17.0, fall in one shard."""
        if users.dtype.is_nested() or users.dtype in (pl.Object, pl.Binary):
            return users.is_not_null()  # For `Coded` to refuse.
        text = users.cast(pl.String).str.strip_chars().str.replace(WHOLE_FLOAT, "${1}")
        return text.fill_null("").hash(0) % self.count == self.number


WHOLE = Shard()


class Coded:
    """A column that is read batch by batch. Row r of a batch holds `values[codes[r]]`."""

    def __init__(self, label: str) -> None:
        self.label = label
        self.values = pl.Series([""])  # Text. Code 0 is an empty cell.
        self.batches: list[NDArray[np.uint32]] = []
        self.dtype: pl.DataType = pl.String()
        self._categorical = pl.Categorical(pl.Categories.random())
        self._keeps_categories_alive = self.values.cast(self._categorical)
        self._seed = secrets.randbits(63)  # So that no one can choose ids that collide.
        self._hash_of_code = np.zeros(1, np.uint64)
        self._code_in_slot = np.zeros(_SLOTS, np.uint32)

    def add(self, cells: pl.Series, keep: pl.Series | None = None) -> None:
        self.dtype = cells.dtype
        if cells.dtype.is_nested() or cells.dtype in (pl.Object, pl.Binary):
            raise TwinrecError(
                f"{self.label} holds lists, objects or bytes, and not text or numbers"
            )
        if cells.dtype.is_float():
            cells = cells.fill_nan(None)
        # Polars' Categorical gives the codes, at 100 ns a cell. Most cells repeat an earlier one,
        # so a cache by 64-bit hash stands in front of it.
        hashes = cells.hash(self._seed).to_numpy()
        slots = (hashes & (_SLOTS - 1)).view(np.int64)
        codes = self._code_in_slot.take(slots)
        missed = np.flatnonzero(self._hash_of_code.take(codes) != hashes)
        if len(missed):
            text = cells[missed].cast(pl.String).fill_null("")
            found = text.cast(self._categorical).to_physical().to_numpy()
            fresh = pl.int_range(len(self.values), found.max() + 1, dtype=pl.UInt32, eager=True)
            self.values.append(fresh.cat.to(self._categorical).cast(pl.String))
            if len(self.values) > len(self._hash_of_code):
                self._hash_of_code = np.pad(self._hash_of_code, (0, len(self.values)))
            self._hash_of_code[found] = hashes[missed]
            codes[missed] = self._code_in_slot[slots[missed]] = found
        self.batches.append(codes if keep is None else codes[keep.to_numpy()])

    def finish(self) -> None:
        """Free what only `add` needs."""
        del self._code_in_slot, self._hash_of_code, self._keeps_categories_alive
        self.values = self.values.rechunk()

    def take(self, by_code: NDArray[np.generic], out: NDArray[np.generic]) -> None:
        """Write `by_code[code]` for every row into `out`, and let go of the codes."""
        end = len(out)
        while self.batches:
            codes = self.batches.pop()
            by_code.take(codes, out=out[end - len(codes) : end], mode="clip")
            end -= len(codes)


def clean_ids(column: Coded) -> pl.Series:
    """Each value as an id, in text, and null where it is empty."""
    text = column.values.str.strip_chars()
    text = text.set(text == "", None)
    if (text.str.len_bytes() > MAX_ID_BYTES).any():
        raise TwinrecError(f"{column.label} has an id of over {MAX_ID_BYTES:,} bytes, the limit")
    dotted = text.filter(text.str.contains(".", literal=True))
    rounded = dotted.filter(dotted.str.contains(r"^\d\.\d+[eE]\+\d\d$"))
    if column.dtype.is_float():
        limit = 2**24 if column.dtype == pl.Float32 else 2**53
        rounded = text.filter(text.cast(float).abs() >= limit)
    if len(rounded):
        raise TwinrecError(
            f"{column.label} holds {rounded[0]}, an id that has lost digits as a floating-point "
            "number; export that column as text"
        )
    if len(dotted) == text.count() and dotted.str.contains(WHOLE_FLOAT).all():
        return text.str.replace(WHOLE_FLOAT, "${1}")
    return text


def cleaned(cells: pl.Series, label: str) -> tuple[pl.Series, NDArray[np.integer]]:
    """A whole column's distinct ids, with "" for an empty cell, and each row's place in them."""
    column = Coded(label)
    column.add(cells)
    return clean_ids(column).fill_null(""), column.batches[0]


def merge_ids(texts: Sequence[pl.Series]) -> tuple[Ids, list[NDArray[np.int32]]]:
    """Return the distinct ids of several files, and each text's position in them (-1 if null)."""
    # Short ids first: numbers sort alike as text or integers, and row order has no effect.
    frame = pl.concat(texts).to_frame("id").with_row_index().drop_nulls()
    ordered = frame.sort(pl.col("id").str.len_bytes(), "id")
    is_new = ordered["id"].ne_missing(ordered["id"].shift())
    positions = np.full(sum(map(len, texts)), -1, np.int32)
    positions[ordered["index"].to_numpy()] = is_new.cum_sum().to_numpy() - 1
    ends = np.cumsum([len(text) for text in texts])
    return Ids(ordered["id"].filter(is_new)), np.split(positions, ends[:-1])
