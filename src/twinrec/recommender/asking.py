"""From the raw ids and histories of a call to `People`."""

import os
from collections.abc import Mapping
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from twinrec.data.ids import Ids, as_list
from twinrec.data.interactions import Interactions
from twinrec.data.merging import faded_weights
from twinrec.data.reading import read_test
from twinrec.errors import TwinrecError
from twinrec.ranking.topk import Positions
from twinrec.recommender.people import STRANGER, People


class Asked(NamedTuple):
    people: People
    ids: list[Any]  # As they were given. None for a history with no user.
    ignored: Positions | None = None  # Each one's unknown items.


def ask(
    users: Any,
    history: Any,
    user_ids: Ids,
    item_ids: Ids,
    stored: sparse.csr_array,
    data: Mapping[str, Any],
) -> Asked:
    """`history` is one person's items, a mapping from users to theirs, or a log."""
    if history is None:
        if users is None:
            raise TwinrecError("give users, a history, or both")
        ids = as_list(users)
        return Asked(People(_positions(user_ids, ids), stored), ids)

    if _is_log(history):
        log = read_test(history, data)
        ids, owners = as_list(log.user_ids.values), log.user_ids
        items = item_ids.find(log.item_ids.values)[log.matrix.indices]
        starts, weights = log.matrix.indptr, faded_weights(log, data)
    else:
        if isinstance(history, Mapping):
            ids, baskets = list(history), list(history.values())
            owners = Ids(pl.Series([str(each).strip() for each in ids], dtype=pl.String))
        else:
            ids, baskets, owners = [None] if users is None else as_list(users), [history], None
            if len(ids) != 1:
                raise TwinrecError(
                    "a list of items is one user's; for many, give a frame or a dict"
                )
        try:
            found = [item_ids.find(dict.fromkeys(as_list(basket))) for basket in baskets]
        except TypeError:
            raise TwinrecError(
                "a history is a flat list of ids; for many, give a frame or a dict"
            ) from None
        items, starts = (
            np.concatenate([np.zeros(0, int), *found]),
            np.array([0, *accumulate(map(len, found))]),
        )
        weights = np.ones(len(items), np.float32)

    fresh, ignored = _known_part(items, starts, weights, len(item_ids))
    if users is not None and owners is not None:
        rows = owners.find(ids := as_list(users))
        fresh, ignored = People(rows, fresh).stored_history, np.append(ignored, 0)[rows]
    positions = _positions(user_ids, ids)
    if (positions != STRANGER).any():
        fresh = fresh.maximum(People(positions, stored).stored_history)
    return Asked(People(positions, stored, fresh), ids, ignored)


def _positions(user_ids: Ids, ids: list[Any]) -> Positions:
    """Nobody is not the user whose id is the word None."""
    return np.array([STRANGER]) if len(ids) == 1 and ids[0] is None else user_ids.find(ids)


def _is_log(history: Any) -> bool:
    return isinstance(history, Interactions | os.PathLike | pl.LazyFrame) or (
        hasattr(history, "columns") or sparse.issparse(history)
    )


def _known_part(
    items: Positions, starts: Any, weights: Any, n_items: int
) -> tuple[sparse.csr_array, Positions]:
    """The matrix of the known items, and each row's number of unknown ones."""
    known = items >= 0
    kept = known.nonzero()[0].searchsorted(starts)
    lost = starts - kept
    matrix = sparse.csr_array((weights[known], items[known], kept), (len(starts) - 1, n_items))
    if not matrix.has_canonical_format:  # 17 and "17" are one item.
        matrix.sum_duplicates()
        matrix.data = matrix.data.clip(max=weights.max())
    return matrix, lost[1:] - lost[:-1]
