"""Raw ids, and their positions in the matrix."""

import re
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from twinrec.errors import Unknown

WHOLE_FLOAT = r"^(-?\d+)\.0+$"


class Ids:
    """Distinct ids in their own type. They are matched as text, so 17 and "17" are one id."""

    def __init__(self, values: pl.Series) -> None:
        self.values = values.rename("")

    def __len__(self) -> int:
        return len(self.values)

    def find(self, ids: Any) -> NDArray[np.int64]:
        """Return the position of one id or of each of many, and -1 for an unknown one."""
        known = self._positions
        return np.array(
            [
                known[text] if (text := str(raw)) in known else self._find(text)
                for raw in as_list(ids)
            ],
            dtype=np.int64,
        )

    def require(self, ids: Any, kind: str) -> NDArray[np.int64]:
        """`find`, for which an unknown user or item is an error."""
        ids = as_list(ids)
        positions = self.find(ids)
        if -1 in positions.tolist():
            unknown = np.flatnonzero(positions < 0)
            others = f" and {len(unknown) - 1:,} more" if len(unknown) > 1 else ""
            example = f"; its item ids look like {str(self.values[0])!r}" * (kind == "item")
            raise Unknown(f"the model has no {kind} {str(ids[unknown[0]])!r}{others}{example}")
        return positions

    def extended(self, others: pl.Series) -> "Ids":
        """These ids, and then the unknown ones of `others`. They become text if they must."""
        added = others.filter(self.find(others) < 0)
        if added.is_empty():
            return self
        text = pl.concat([each.cast(pl.String) for each in (self.values, added)])
        return Ids(text).as_type(self.values.dtype)

    def take(self, positions: NDArray[np.int64], name: str) -> pl.Series:
        # Through NumPy, since Polars' own gather takes longer to start than a short list to rank.
        return pl.Series(name, self._array[positions], self.values.dtype)

    def as_type(self, dtype: pl.DataType | None) -> "Ids":
        """These ids in `dtype`, by default integers, unless that would respell one of them."""
        typed = self.values.cast(dtype or pl.Int64, strict=False)
        return Ids(typed) if typed.cast(pl.String).equals(self.values) else self

    def _find(self, text: str) -> int:
        text = text.strip()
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
