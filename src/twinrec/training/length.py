"""Choosing how long to train, on a validation part of the log."""

import math
import sys
from typing import Any

import numpy as np
import torch
from scipy import sparse

from twinrec.data.interactions import Interactions
from twinrec.data.splits import Method, default_method, has_sequence, held_out
from twinrec.data.trends import recent_counts
from twinrec.ranking.metrics import CUTOFFS
from twinrec.ranking.topk import Lists
from twinrec.recipes.recipe import Recipe
from twinrec.recommender.marking import Marked
from twinrec.recommender.scorers import Scorer
from twinrec.training.device_ranking import ranker_on

_CPU = torch.device("cpu")
WATCHED = "ndcg@20"
_LEAST_USERS, _MOST_USERS, _PAIRS_A_USER = 1000, 5000, 50
_FEW_USERS, _ENOUGH_FOR_A_BLEND = 20, 1000
_MOST_PATIENCES = 4
_GAIN = 1.005  # A check that is not this much better than the best counts as level.
_SPACING = 1.25  # Checks thin out, so that their cost follows the logarithm of the length.


def users_to_check(pairs: int) -> int:
    """The size of the fixed sample, so that a check costs little beside an epoch."""
    return min(max(pairs // _PAIRS_A_USER, _LEAST_USERS), _MOST_USERS)


class Validation:
    """A part of the log to train on, and the rest to score that training by."""

    def __init__(
        self,
        data: Interactions,
        recipe: Recipe,
        most_users: int = _MOST_USERS,
        device: torch.device = _CPU,
    ) -> None:
        self._most_users = most_users
        self._device = device
        self.method: Method = recipe.validation or default_method(data)
        is_open = recipe.auto and not recipe.validation
        if is_open and self.method == "random":
            # A blend is sensitive to the split: pairs drawn at random flatter popular items.
            self.method = "latest" if has_sequence(data) else "random"
        self._hold_out(data, recipe)
        enough = min(_ENOUGH_FOR_A_BLEND, len(data.user_ids) / 2)
        if is_open and self.method != "random" and len(self.users) < enough:
            self.method = "random"
            self._hold_out(data, recipe)
        # When users come and go in bursts, few of them have events on both sides of one cut.
        if not recipe.validation and self.method == "time" and len(self.users) < _FEW_USERS:
            self.method = "last" if self._held_pairs else "random"
            self._hold_out(data, recipe)

    def _hold_out(self, data: Interactions, recipe: Recipe) -> None:
        held = held_out(data, self.method, recipe.validation_size, recipe.seed)
        self._held_pairs = int(held.sum())
        kept = data.select(~held)
        self.matrix: sparse.csr_array = kept.matrix
        # Only a cut in time shows what a trend is worth.
        self.recent = recent_counts(kept) if self.method == "time" and recipe.blend else None
        relevant = data.select(held).matrix
        users = np.flatnonzero((np.diff(relevant.indptr) > 0) & (np.diff(self.matrix.indptr) > 0))
        shuffled = np.random.default_rng(recipe.seed).permutation(users)
        self.users = np.sort(shuffled[: self._most_users])
        self.relevant = relevant[self.users]

    def mark(self, scorers: tuple[Scorer, ...]) -> Marked:
        ranker = ranker_on(self._device, self.matrix, scorers)
        return self.marked(ranker.rank(self.users, max(CUTOFFS)))

    def marked(self, lists: Lists) -> Marked:
        return Marked(lists, self.users, self.relevant, self.matrix)

    def score(self, scorers: tuple[Scorer, ...], metric: str) -> float:
        return float(self.mark(scorers).per_user([int(metric.partition("@")[2])])[metric].mean())

    def check(self, scorers: tuple[Scorer, ...]) -> dict[str, Any]:
        """The metrics, and under "groups" their breakdown."""
        marked = self.mark(scorers)
        return {**marked.means(CUTOFFS), "groups": marked.groups()}

    def describe(self) -> dict[str, Any]:
        return {"split": self.method, "users": len(self.users), "pairs": int(self.relevant.nnz)}


class Search:
    """Validation metrics of a run at a constant rate, and the length that they point to."""

    def __init__(self, recipe: Recipe, pairs: int, checks: list[dict[str, Any]]) -> None:
        self.checks = checks  # Each has its metrics and its "epoch".
        schedule = recipe.schedule
        self._patience = math.ceil(schedule.patience / len(schedule.steps(pairs)))
        # A rate that falls to zero covers the same ground in twice the time.
        self._stretch = 2 if schedule.decay else 1
        # The mean of the steps can creep up for hundreds of epochs.
        self._longest = _MOST_PATIENCES * self._patience if schedule.decay else sys.maxsize

    @property
    def best(self) -> dict[str, Any]:
        """The last check that was a clear gain."""
        best = self.checks[0]
        for check in self.checks:
            if check[WATCHED] > best[WATCHED] * _GAIN:
                best = check
        return best

    @property
    def last_epoch(self) -> int:
        """Where the search ends, unless a check before then is a gain."""
        best = int(self.best["epoch"]) if self.checks else 1
        return min(best + max(self._patience, best // 2), self._longest)

    @property
    def next_epoch(self) -> int | None:
        """Where to check next, or None when the search is over."""
        done = int(self.checks[-1]["epoch"]) if self.checks else 0
        if done >= self.last_epoch:
            return None
        return min(max(done + 1, int(done * _SPACING)), self.last_epoch)

    @property
    def epochs(self) -> int:
        """The length for the final run."""
        return int(self.best["epoch"]) * self._stretch if self.checks else self._patience
