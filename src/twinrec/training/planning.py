"""From a budget to a plan of work. No clock is read, so that a run repeats on any machine."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from twinrec.recipes.closed_form import ClosedForm, ItemKNN, LowRank
from twinrec.recipes.recipe import Recipe
from twinrec.recipes.settings import with_settings
from twinrec.recommender.neighbours import LONGEST_HISTORY

_USERS_A_SECOND, _USERS = 150, (3000, 12_000)  # That a candidate is scored on, by the budget.
_WIDE_DIMS = (512, 256, 128)
_FINAL_SHARE = 1 / 3  # Of the budget, for a table wider than the search's.
_STEPS, _EPOCHS = 160, (6, 40)  # A first length: this many steps, within these epochs.
_WIDE_EPOCHS = 4 / 3
_CANDIDATES = 4  # The search starts on a sample, if it could not train this many on all users.
_CANDIDATES_ON_A_SAMPLE = 6
_LEAST_SEARCH, _SEARCH_A_PAIR = 2, 3e-3  # Seconds. More than this would only fit a log's noise.
FIRST_ROUNDS = 3  # Of scoring, for the first candidate.
_SMALLEST_SAMPLE = 200_000  # Pairs.
_NODES_IN_CACHE = 100_000
_PAIRS_AN_ITEM = 30  # In a sample.
# What a budget too small for a search gives up, in order.
_SAVINGS: tuple[dict[str, Any], ...] = (
    {"low_rank.weight": 0, "blend.crowding": 0, "blend.popularity": 0, "schedule.denoise": 0},
    {"lightgcn.layers": 1, "schedule.learning_rate": 0.07, "itemknn.neighbours": 100},
)
_SHORTER_HISTORIES = (50, 25)  # After those, and all but one epoch. The last costs much accuracy.
_LEAST_EPOCH_SHARE = 1 / 64


class Size(NamedTuple):
    """A log's size, and what work on it costs, in seconds of two cores of a recent processor."""

    users: float
    items: float
    pairs: float
    history: float  # The length of the average pair's history, as far as neighbours read it.

    @classmethod
    def of(cls, matrix: sparse.csr_array) -> Self:
        lengths = np.diff(matrix.indptr).clip(max=LONGEST_HISTORY).astype(float)
        return cls(*matrix.shape, matrix.nnz, float(lengths @ lengths) / matrix.nnz)

    def sampled(self, share: float) -> "Size":
        """Some of the users, and only as many of the items as their pairs can tell about."""
        items = min(self.items, self.pairs * share / _PAIRS_AN_ITEM)
        return Size(self.users * share, items, self.pairs * share, self.history)

    @property
    def slowness(self) -> float:
        """Rows that miss the cache cost more. Fitted to logs of 700,000 and 2.3 million nodes."""
        return math.pow(max((self.users + self.items) / _NODES_IN_CACHE, 1), 0.14)

    def training(self, recipe: Recipe) -> float:
        losses = math.pow(sum(bool(each.weight) for each in recipe.objectives), 0.9)
        product: float = 0.13e-9 * self.pairs * getattr(recipe.encoder, "layers", 0)
        step = 2e-3 * losses + recipe.dim * (product + 2.8e-9 * (self.users + self.items))
        steps = len(recipe.schedule.steps(int(self.pairs)))
        pairs = self.pairs * recipe.schedule.epoch_share
        epoch = steps * step + 6e-9 * pairs * (recipe.dim + 32) * losses
        return (recipe.epochs or 1) * epoch * self.slowness

    def fitting(self, form: ClosedForm) -> float:
        if isinstance(form, LowRank):
            return 1e-9 * (form.iterations + 1) * form.rank * (self.pairs + 20 * self.items)
        if not isinstance(form, ItemKNN):
            return 0
        products = min(self.pairs * min(self.history, form.history), self.users * form.history**2)
        work = 0.1e-6 * self.pairs + 2.5e-9 * products + 6e-9 * min(products, self.items**2)
        return work * self.slowness

    def delivering(self, recipe: Recipe) -> float:
        """All of a final run, with reading the log and saving the model."""
        extras = bool(recipe.schedule.denoise) + bool(recipe.blend and recipe.blend.crowding)
        after = (
            recipe.dim * (1e-9 * self.pairs + 30e-9 * (self.users + self.items)) * (1 + 2 * extras)
        )
        forms = sum(map(self.fitting, recipe.weighted_forms))
        return 0.35e-6 * self.pairs + self.training(recipe) + forms + after

    def scoring(self, recipe: Recipe, users: float) -> float:
        users = min(self.users, users)
        return 0.05 + users * (250e-6 + self.items * (2.5e-9 + 15e-12 * recipe.dim))

    def candidate(self, recipe: Recipe, users: int) -> float:
        return self.training(recipe) + self.scoring(recipe, users)

    def first_candidate(self, recipe: Recipe, users: int) -> float:
        """It has every scorer to fit, and its blend has further to go."""
        kept = self._replace(pairs=self.pairs * (1 - recipe.validation_size))
        forms = sum(map(kept.fitting, recipe.weighted_forms))
        return kept.training(recipe) + forms + FIRST_ROUNDS * kept.scoring(recipe, users)


@dataclass(frozen=True)
class Plan:
    budget: float
    start: Recipe  # The search's first candidate.
    wider: dict[str, Any]  # Changes that are left to the end, since they make training slow.
    searching: float = 0  # What the search may spend.
    users: int = 0  # That a candidate is scored on, at most.
    sampling: float = 0  # What a search on a sample may spend before that.
    share: float = 1  # Of the users, in the sample.
    size: Size | None = None  # The whole log's, if the budget was given and so must hold.

    @classmethod
    def of(cls, recipe: Recipe, size: Size) -> Self:
        assert recipe.auto
        budget = recipe.auto.budget or default_budget(size.pairs) * size.slowness
        given = recipe.auto.given
        changed, is_given = partial(_changed, given), bool(recipe.auto.budget)
        recipe = changed(recipe, _first_settings(size))
        if recipe.epochs:
            return cls(budget, recipe, {})
        steps = len(recipe.schedule.steps(int(size.pairs)))
        epochs = min(max(round(_STEPS / steps), _EPOCHS[0]), _EPOCHS[1])
        start = with_settings(recipe, {"epochs": epochs})
        widths = (
            {"dim": dim, "epochs": round(epochs * _WIDE_EPOCHS)}
            for dim in _WIDE_DIMS
            if "dim" not in given and 4 * dim <= min(size.users, size.items)
        )
        wider = next(
            (w for w in widths if size.training(changed(start, w)) <= _FINAL_SHARE * budget), {}
        )
        left = budget - size.delivering(changed(start, wider))
        left = min(left, _LEAST_SEARCH + _SEARCH_A_PAIR * size.pairs)
        users = int(min(max(_USERS_A_SECOND * budget, _USERS[0]), _USERS[1]))
        if (first := size.first_candidate(start, users)) > left:
            return cls(budget, _within(budget, changed(start, wider), size, changed), {})
        bound = size if is_given else None
        if first + (_CANDIDATES - 1) * size.candidate(start, users) > left:
            # A sample's items have less evidence, which makes softer settings and smoother scorers
            # look better than they are. So it only proposes, and the whole log decides.
            share, spare = 0.5, left - 2 * first
            while size.pairs * share >= _SMALLEST_SAMPLE:
                if _CANDIDATES_ON_A_SAMPLE * size.sampled(share).candidate(start, users) <= spare:
                    return cls(budget, start, wider, 2 * first, users, spare, share, bound)
                share /= 2
        return cls(budget, start, wider, left, users, size=bound)

    def widened(self, changes: dict[str, Any]) -> dict[str, Any]:
        """`wider`, for a search that may have changed the length."""
        if not self.wider or not self.start.epochs:
            return {}
        factor = changes.get("epochs", self.start.epochs) / self.start.epochs
        return self.wider | {"epochs": round(min(factor, 2) * self.wider["epochs"])}

    def surcharge(self, changes: dict[str, Any]) -> float:
        """What these changes add to the final run, which the search must then leave unspent."""
        if self.size is None:
            return 0
        changed, planned = (
            self.size.delivering(with_settings(self.start, each))
            for each in (changes | self.widened(changes), self.wider)
        )
        return changed - planned

    def on_the_sample(self) -> "Plan":
        return Plan(self.budget, self.start, {}, self.sampling, self.users)


def _changed(given: tuple[str, ...], recipe: Recipe, changes: dict[str, Any]) -> Recipe:
    return with_settings(recipe, {k: v for k, v in changes.items() if k not in given})


def _within(
    budget: float, recipe: Recipe, size: Size, changed: Callable[[Recipe, dict[str, Any]], Recipe]
) -> Recipe:
    """Give up what is worth least, until the one run fits the budget or nothing is left."""

    def affordable() -> float:
        """The share of the recipe's training that fits."""
        return min(1 - (size.delivering(recipe) - budget) / size.training(recipe), 1)

    for saving in _SAVINGS:
        if affordable() < 1:
            recipe = changed(recipe, saving)
    if (epochs := math.floor((recipe.epochs or 1) * affordable())) > 1:
        return changed(recipe, {"epochs": epochs})
    # After one epoch, the vectors know less than the neighbours do.
    recipe = changed(recipe, {"epochs": 1, "itemknn.weight": 1})
    for history, least in zip(_SHORTER_HISTORIES, (1, _LEAST_EPOCH_SHARE), strict=True):
        if affordable() < least:
            recipe = changed(recipe, {"itemknn.history": history})
    if affordable() == 1:
        return recipe
    steps = len(recipe.schedule.steps(int(size.pairs)))
    return changed(recipe, {"schedule.epoch_share": max(int(steps * affordable()), 1) / steps})


def _first_settings(size: Size) -> dict[str, Any]:
    """The less evidence a log has, the softer the loss that does best on it."""
    if size.pairs < 8 * size.users:
        return {"softmax.temperature": 0.28, "lightgcn.layers": 3}
    return {"softmax.temperature": 0.115 if size.pairs > 300_000 else 0.2, "lightgcn.layers": 2}


def default_budget(pairs: float) -> float:
    """Seconds for a small log, minutes for a million pairs, and then linear in the pairs."""
    return min(2 + 180 * math.pow(pairs / 1e6, 1.2), 160 + 40e-6 * pairs)
