"""Raw ids, and their positions in the matrix."""

import re
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

WHOLE_FLOAT = r"^(-?\d+)\.0+$"


class Ids:
    """Distinct ids in their own type. They are matched as text, so 17 and "17" are one id."""

    def __init__(self, values: pl.Series) -> None:
        self.values = values.rename("")

    def __len__(self) -> int:
        return len(self.values)

    def find(self, ids: Any) -> NDArray[np.int64]:
        """Return the position of one id or of each of many, and -1 for an unknown one."""
        return np.array([self._find(each) for each in as_list(ids)], dtype=np.int64)

    def take(self, positions: NDArray[np.int64], name: str) -> pl.Series:
        # Through NumPy, since Polars' own gather takes longer to start than a short list to rank.
        return pl.Series(name, self._array[positions], self.values.dtype)

    def as_type(self, dtype: pl.DataType | None) -> "Ids":
        """These ids in `dtype`, by default integers, unless that would respell one of them."""
        typed = self.values.cast(dtype or pl.Int64, strict=False)
        return Ids(typed) if typed.cast(pl.String).equals(self.values) else self

    def _find(self, raw: Any) -> int:
        text = str(raw).strip()
        position = self._positions.get(text, -1)
        if position < 0 and (whole := re.match(WHOLE_FLOAT, text)):
            return self._positions.get(whole[1], -1)
        return position

    @cached_property
    def _array(self) -> NDArray[Any]:
        return self.values.to_numpy()

    @cached_property
    def _positions(self) -> dict[str, int]:
        return dict(zip(self.values.cast(pl.String).to_list(), range(len(self)), strict=True))


def as_list(ids: Any) -> list[Any]:
    """One id, or any collection of them, as a list."""
    if isinstance(ids, (str, int)):
        return [ids]
    if isinstance(ids, np.ndarray):
        return ids.ravel().tolist()
    if isinstance(ids, pl.Series):
        return ids.to_list()
    return list(ids) if isinstance(ids, Iterable) else [ids]
