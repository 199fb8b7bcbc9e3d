"""`Table`: any one file or frame, as columns numbered from 1 and rows in batches."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from twinrec.data.names import is_column_name, plain
from twinrec.data.options import Reading
from twinrec.errors import TwinrecError

SAMPLE_ROWS = 1000
_TITLE_ROWS = 30  # How far down a header is looked for.

Row = Sequence[str]


class EmptyTable(TwinrecError):
    """A file with no rows. Among others, such as the log of a quiet day, it is no fault."""


@dataclass(frozen=True)
class Table:
    """Columns are called "1", "2" and so on, since their own names may repeat or be missing."""

    name: str
    form: str  # Such as "comma-separated text".
    header: list[str] | None
    sample: pl.DataFrame  # The first rows.
    batches: Callable[[list[str]], Iterator[pl.DataFrame]]  # Of those columns. Call it once.
    typed: bool = False  # Whether the columns' types are the user's own.

    def label(self, column: str) -> str:
        return (self.header and self.header[int(column) - 1]) or f"column {column}"

    def values(self, column: str) -> pl.Series:
        """The sample's filled cells in a column, as text."""
        cells = self.sample[column]
        if cells.dtype.is_nested() or cells.dtype in (pl.Object, pl.Binary, pl.Duration):
            return pl.Series(dtype=pl.String)
        return cells.cast(pl.String).str.strip_chars().replace("", None).drop_nulls()

    def with_constants(self, values: dict[str, str]) -> Self:
        """Add the named columns that the header lacks, each with one value."""
        names = [name for name in values if self.header and name not in self.header]
        if not self.header or not names:
            return self
        numbers = numbered(self.sample.width + len(names))[self.sample.width :]
        added = {n: pl.lit(values[name]) for n, name in zip(numbers, names, strict=True)}

        def batches(columns: list[str]) -> Iterator[pl.DataFrame]:
            stored = [column for column in columns if column not in added] or ["1"]
            return (batch.with_columns(**added).select(columns) for batch in self.batches(stored))

        sample = self.sample.with_columns(**added)
        return replace(self, header=[*self.header, *names], sample=sample, batches=batches)


def numbered(width: int) -> list[str]:
    return [str(position + 1) for position in range(width)]


def frame_table(
    name: str, form: str, header: list[str] | None, rows: pl.LazyFrame, typed: bool
) -> Table:
    names = rows.collect_schema().names()
    rows = rows.rename(dict(zip(names, numbered(len(names)), strict=True)))

    def batches(columns: list[str]) -> Iterator[pl.DataFrame]:
        yield from rows.select(columns).collect_batches(chunk_size=500_000)

    return Table(name, form, header, rows.head(SAMPLE_ROWS).collect(), batches, typed)


def filled_width(row: Row) -> int:
    return max((position + 1 for position, cell in enumerate(row) if cell.strip()), default=0)


def find_named_header(rows: Sequence[Row], reading: Reading) -> int | None:
    """The first row that names both a user and an item column."""
    for number, row in enumerate(rows[:_TITLE_ROWS]):
        if _names(row, "user", reading.user_col) and _names(row, "item", reading.item_col):
            return number
    return None


def find_start(rows: Sequence[Row], reading: Reading) -> tuple[int, list[str] | None]:
    """Return the number of the first row of data, and the header above it if there is one."""
    start = None if reading.header is False else find_named_header(rows, reading)
    if start is None:
        start = _first_full_row(rows)
        known = reading.header
        if known is None and _numbers_columns(rows[start], rows[start + 1 :]):
            if rows[start][0]:
                return start + 1, None
            known = True  # With row numbers too, so the user is not the first column.
        if not (_is_header(rows[start], rows[start + 1 :], reading) if known is None else known):
            return start, None
    below = "".join(rows[start + 1]) if start + 1 < len(rows) else ""
    is_underlined = bool(re.fullmatch(r"[-=+ ]*[-=]{4}[-=+ ]*", below))  # By a database's shell.
    return start + 1 + is_underlined, [cell.strip() for cell in rows[start]]


def _numbers_columns(first: Row, others: Sequence[Row]) -> bool:
    """Whether the row is the 0,1,2 that pandas writes over columns with no names."""
    cells = list(first if first and first[0] else first[1:])
    if len(cells) < 2 or cells != [str(number) for number in range(len(cells))] or not others:
        return False
    return not first[0] or not any(row and row[0].strip().isdigit() for row in others)


def _names(row: Row, role: str, given: str | None) -> bool:
    asked = plain(given) if given and not given.isdigit() else None
    return any(plain(cell) == asked or is_column_name(cell, role) for cell in row)


def _first_full_row(rows: Sequence[Row]) -> int:
    """Pass over titles, comments and blank rows."""
    for number, row in enumerate(rows[:_TITLE_ROWS]):
        if sum(bool(cell.strip()) for cell in row) > 1 and not re.match(r"[#%](\s|$)", row[0]):
            return number
    return 0


def _is_header(first: Row, others: Sequence[Row], reading: Reading) -> bool:
    """Judge a first row that does not name both the user and the item."""
    if any(re.fullmatch(r"[\d\W]*\d[\d\W]*", cell) for cell in first):
        return False
    has_a_name = _names(first, "user", reading.user_col) or _names(first, "item", reading.item_col)
    stands_out = repeats = False
    for position, cell in enumerate(first):
        below = [row[position] for row in others if position < len(row) and row[position].strip()]
        digits = Counter(bool(re.search(r"\d", each)) for each in below)
        stands_out |= digits[True] > 9 * digits[False] and not re.search(r"\d", cell)
        repeats |= cell in below
    return stands_out or (has_a_name and not repeats)
