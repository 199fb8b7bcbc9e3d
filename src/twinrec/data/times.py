"""Times in any usual spelling, as microseconds since 1970 in UTC."""

from datetime import datetime

import polars as pl

from twinrec.errors import TwinrecError

ORDERS = ("day-first", "month-first", "year-first")

_CLOCKS = (" %H:%M:%S%.f", "", " %H:%M", " %I:%M:%S %p", " %I:%M %p", " %H.%M.%S", " %H.%M")
_ZONED = (" %H:%M:%S%.f%#z", " %H:%M:%S%.f UTC", " %H:%M:%S%.f GMT", " %H:%M%#z")
_CLEAR_DATES = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d"),
    *("%d %B %Y", "%d-%B-%Y", "%d-%B-%y", "%d %B %y", "%B %d, %Y", "%B %d %Y", "%a, %d %B %Y"),
)


def _formats(order: str) -> list[str]:
    fields = ("%d", "%m") if order == "day-first" else ("%m", "%d")
    dates = [mark.join((*fields, year)) for year in ("%Y", "%y") for mark in "/.-"]
    dates = ["%y-%m-%d"] if order == "year-first" else dates
    clocks = (*_CLOCKS, *_ZONED)
    return [
        *("%Y-%m-%d" + clock.replace(" ", "T", 1) for clock in clocks),
        *(date + clock for clock in clocks for date in (*_CLEAR_DATES, *dates)),
        *(f"{date},{clock}" for clock in _CLOCKS for date in dates),
    ]


class TimeReader:
    """Reads a column batch by batch, in each order of day and month until it fails."""

    def __init__(self, time_format: str | None) -> None:
        if time_format not in (None, *ORDERS) and "%" not in str(time_format):
            raise TwinrecError(
                f"--time-format takes {', '.join(ORDERS)} or a format such as %d/%m/%Y"
            )
        self._readings: dict[str, list[pl.Series]] = {
            way: [] for way in ([time_format] if time_format else ORDERS)
        }
        self._unreadable = ""

    def add(self, cells: pl.Series, keep: pl.Series | None = None) -> None:
        times = None
        for way, batches in list(self._readings.items()):
            try:
                if times is None or _may_depend_on_order(cells):
                    times = _parse(cells, way)
                batches.append(times if keep is None else times.filter(keep))
            except _Unreadable as error:
                self._unreadable = str(error)
                del self._readings[way]

    @property
    def orders(self) -> list[str]:
        """Those that have read every cell so far."""
        return list(self._readings)

    def skip(self, rows: int) -> None:
        """Add rows that have no time."""
        for batches in self._readings.values():
            batches.append(pl.Series(dtype=pl.Null).extend_constant(None, rows))

    def readings(self) -> list[pl.Series]:
        """The distinct ways to read the whole column: one, or more if it is ambiguous."""
        found = [
            pl.concat(batch.cast(pl.Int64) for batch in batches)
            for batches in self._readings.values()
        ]
        if not found:
            raise TwinrecError(
                f"{self._unreadable!r} is not a time in the column's format; "
                "give --time-format, or --time-col none"
            )
        return [found[0], *(each for each in found[1:] if not each.equals(found[0]))]


def look_like_dates(text: pl.Series) -> bool:
    cells = text.head(20)
    return cells.cast(pl.Float64, strict=False).is_null().all() and look_like_times(cells)


def look_like_times(text: pl.Series) -> bool:
    """Whether the first cells are all times from 1980 to 2100, which ratings and counts are not."""
    reader = TimeReader(None)
    reader.add(text.head(20))
    try:
        years = reader.readings()[0].cast(pl.Datetime("us")).dt.year()
    except TwinrecError:
        return False
    return len(years) > 0 and years.is_between(1980, 2100).all()


class _Unreadable(Exception):
    pass


def _may_depend_on_order(cells: pl.Series) -> bool:
    return cells.dtype == pl.String and cells.str.contains(r"^\s*\d\d?[-./]\d\d?[-./]").any()


def _parse(cells: pl.Series, way: str) -> pl.Series:
    if cells.dtype in (pl.Date, pl.Datetime):
        return cells.dt.epoch("us")
    if cells.dtype.is_nested() or cells.dtype in (pl.Time, pl.Duration, pl.Object, pl.Binary):
        raise _Unreadable(cells.dtype)
    if way in ORDERS:
        for number_type in pl.Int64, pl.Float64:
            if number_type == pl.Int64 and (cells.dtype.is_float() or cells.dtype.is_decimal()):
                continue
            numbers = cells.head(1).cast(number_type, strict=False)
            if numbers.null_count() == cells.head(1).null_count():
                numbers = cells.cast(number_type, strict=False)
                if numbers.null_count() == cells.null_count():
                    return _from_numbers(numbers)
    return _from_text(cells.cast(pl.String), _formats(way) if way in ORDERS else [way])


def _from_numbers(numbers: pl.Series) -> pl.Series:
    """Unix times, each in the unit that its size implies; or dates such as 20240314."""
    if numbers.dtype.is_float():
        numbers = numbers.fill_nan(None)
    for low, compact in (1900_01_01, "%Y%m%d"), (1900_01_01_000000, "%Y%m%d%H%M%S"):
        if numbers.is_between(low, low * 1.11).all():
            dates = _try_format(numbers.cast(pl.Int64).cast(pl.String), compact)
            if dates.null_count() == numbers.null_count():
                return dates
    value = pl.first()
    micro = (
        pl.when(value.abs() < 10**11)
        .then(value * 10**6)
        .when(value.abs() < 10**14)
        .then(value * 1000)
        .when(value.abs() < 10**17)
        .then(value)
        .otherwise(value // 1000)
    )
    return numbers.to_frame().select(micro.cast(pl.Int64, strict=False)).to_series()


def _from_text(text: pl.Series, formats: list[str]) -> pl.Series:
    """Take the format of the first unread cell, read all that it can, and repeat."""
    text = text.str.strip_chars().str.replace_many(["\u00a0", "\u202f"], [" ", " "])
    times = pl.repeat(None, len(text), dtype=pl.Int64, eager=True)
    unread = (~text.str.contains(r"(?i)^(|na|n/a|nan|nat|null|none|\\N|-)$")).arg_true()
    while len(unread):
        cells = text.gather(unread)
        first = cells.head(1)
        if len(formats) > 1 and first.cast(pl.Float64, strict=False).is_finite().any():
            parsed = _from_numbers(cells.cast(pl.Float64, strict=False))
        else:
            fitting = next((each for each in formats if _fits(first, each)), formats[0])
            parsed = _try_format(cells, fitting)
        if parsed[0] is None:
            raise _Unreadable(first[0])
        times = times.scatter(unread, parsed)
        unread = unread.filter(parsed.is_null())
    return times


def _fits(cell: pl.Series, time_format: str) -> bool:
    # Marks that the format needs rule out most formats without a parse.
    marks = (mark for mark in "/:,-" if mark in time_format)
    return all(mark in cell[0] for mark in marks) and _try_format(cell, time_format)[0] is not None


def _try_format(text: pl.Series, time_format: str) -> pl.Series:
    try:
        times = text.str.to_datetime(time_format, strict=False, time_unit="us", cache=False)
    except pl.exceptions.PolarsError as error:
        raise TwinrecError(f"--time-format {time_format} is not valid: {error}") from None
    micro = times.dt.epoch("us")
    # %Y also matches two digits, and would read 1/2/24 as a date in the year 1 or 24.
    too_early = micro < (datetime(100, 1, 1) - datetime(1970, 1, 1)).total_seconds() * 10**6
    return micro.set(too_early & ~text.str.starts_with("0001"), None) if too_early.any() else micro
