"""Weights, ratings and quantities, as people write them."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from twinrec.errors import TwinrecError

_MARKS = {"point": (".", ","), "comma": (",", ".")}  # The decimal mark, and the one for thousands.


def _tidy(text: pl.Series) -> pl.Series:
    """Drop spaces and currency signs, and write (5), 5- and −5 as -5."""
    text = text.str.replace_all(r"[\s'’\p{Sc}]", "").str.replace("−", "-", literal=True)  # noqa: RUF001
    text = text.str.replace(r"^\((.*)\)$|^(.+)-$", "-${1}${2}")
    return text.str.to_lowercase().replace(["", "-", "na", "n/a", "nan", "null", "none"], None)


def are_negative(text: pl.Series) -> NDArray[np.bool_]:
    """Needs no decimal mark, and takes what is not a number as not negative."""
    return _tidy(text).str.contains(r"^-[0.,]*[1-9]").fill_null(False).to_numpy()


def parse_numbers(text: pl.Series, decimal: str | None, label: str) -> NDArray[np.float64]:
    """Read a whole column under one convention, with NaN for an empty cell."""
    tidy = _tidy(text).replace({"true": "1", "false": "0"})
    readings = {name: _read(tidy, *_MARKS[name]) for name in ([decimal] if decimal else _MARKS)}
    whole = [each for each in readings.values() if each.null_count() == tidy.null_count()]
    if not whole:
        best = min(readings.values(), key=pl.Series.null_count)
        bad = text.filter(best.is_null() & tidy.is_not_null())[0]
        raise TwinrecError(f"{label} holds {bad!r}, which is not a number like the others")
    if not whole[0].equals(whole[-1]):
        example = text.filter(whole[0] != whole[-1])[0]
        raise TwinrecError(
            f"{example!r} in {label} could have decimals or thousands; "
            "pass --decimal point or --decimal comma"
        )
    return whole[0].to_numpy()


def _read(text: pl.Series, decimal: str, thousands: str) -> pl.Series:
    shape = rf"^[+-]?(\d*|[1-9]\d{{0,2}}([{thousands}]\d{{3}})+)([{decimal}]\d*)?(e[+-]?\d\d?)?$"
    digits = text.str.replace_many([thousands, decimal], ["", "."])
    return digits.set(~text.str.contains(shape).fill_null(False), None).cast(float, strict=False)
