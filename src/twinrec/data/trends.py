"""Which items are rising, and which are fading."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from twinrec.data.interactions import Interactions

_HALF_LIFE = 0.05  # A share of the log's pairs, so that it needs no unit of time.
_NOISE = np.log(2) / 2 / _HALF_LIFE - 1  # The variance of a pair's worth, if its time is random.


def recent_counts(data: Interactions) -> NDArray[np.float32] | None:
    """Each item's pairs, where one counts half as much for each twentieth of the log since."""
    if data.timeline is None:
        return None
    _, moments, counts = np.unique(data.timeline.latest, return_inverse=True, return_counts=True)
    ages = 1 - (counts.cumsum() - counts / 2) / counts.sum()
    worths = np.exp2(-ages / _HALF_LIFE)[moments]
    return np.bincount(data.matrix.indices, worths, len(data.item_ids)).astype(np.float32)


def pairs_since(data: Interactions, time: str) -> NDArray[np.intp]:
    """Each item's pairs that are not older than this. A log with no times is of now."""
    items = data.matrix.indices
    if data.timeline is not None:
        items = items[data.timeline.latest >= np.datetime64(time, "us").astype(np.int64)]
    return np.bincount(items, minlength=len(data.item_ids))


def with_news(recent: NDArray[np.float32], news: NDArray[Any], pairs: int) -> NDArray[np.float32]:
    """The counts after each item has had its number of `news`, which make `pairs` in all."""
    age = news.sum() / pairs / _HALF_LIFE
    worth = (1 - 2**-age) / (age * np.log(2)) if age else 1  # The mean over that stretch.
    return np.asarray(recent * 2**-age + worth * news, np.float32)


def trends(recent: NDArray[np.float32], pairs: NDArray[Any]) -> NDArray[np.float32]:
    """The log of each item's recent share over its usual one, shrunk by what chance explains."""
    lately = recent * (pairs.sum() / max(recent.sum(), 1e-30))
    # The variance of the true ratios, by the method of moments, gives a gamma prior.
    excess = ((lately - pairs) ** 2 / pairs.clip(1) - _NOISE * (pairs > 0)).sum() / pairs.sum()
    prior = _NOISE / max(excess, 1e-6)
    return np.asarray(np.log((lately + prior) / (pairs + prior)), np.float32)
