"""How sure a comparison is. docs/comparing.md has the method."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr, stdtrit

LEVEL = 0.05
Values = NDArray[np.float64]


class Standing(NamedTuple):
    """A model's mean, and its gap to the best. A margin is half of a 95% interval."""

    label: str
    mean: float
    margin: float
    gap: float
    gap_margin: float
    p: float | None  # Corrected. None for the best.


def standings(values: Mapping[str, Values]) -> list[Standing]:
    """Rank models, best first, from one metric of shape (seeds, users) for each."""
    labels = sorted(values, key=lambda label: -values[label].mean())
    best = values[labels[0]]
    gaps = {label: best.mean(0) - values[label].mean(0) for label in labels}
    corrected = holm(np.array([paired_p(gaps[label]) for label in labels[1:]]))
    return [
        Standing(
            label,
            float(values[label].mean()),
            margin(values[label].mean(0), values[label].mean(1)),
            float(gaps[label].mean()),
            0 if p is None else margin(gaps[label], best.mean(1), values[label].mean(1)),
            p,
        )
        for label, p in zip(labels, [None, *corrected.tolist()], strict=True)
    ]


def margin(users: Values, *seeds: Values) -> float:
    """Student's interval over users, widened by the variance between seeds."""
    if len(users) < 2:
        return float("nan")
    variance = sum(each.var(ddof=1) / len(each) for each in (users, *seeds) if len(each) > 1)
    return float(stdtrit(len(users) - 1, 1 - LEVEL / 2) * np.sqrt(variance))


def paired_p(gaps: Values) -> float:
    """The two-sided paired t-test. scipy.stats has it too, and takes a second to import."""
    if len(gaps) < 2 or not gaps.any():
        return 1.0
    error = gaps.std(ddof=1) / np.sqrt(len(gaps))
    return float(2 * stdtr(len(gaps) - 1, -abs(gaps.mean()) / error)) if error else 0.0


def holm(ps: Values) -> Values:
    """Correct p-values for their number."""
    order = ps.argsort()
    corrected = np.empty_like(ps)
    corrected[order] = np.maximum.accumulate(ps[order] * np.arange(len(ps), 0, -1)).clip(max=1)
    return corrected
