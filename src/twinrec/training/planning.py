"""From a budget to a plan of work. No clock is read, so that a run repeats on any machine."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from scipy import sparse

from twinrec.recipes.closed_form import ClosedForm, ItemKNN, LowRank
from twinrec.recipes.recipe import Recipe
from twinrec.recipes.settings import with_settings

_USERS_A_SECOND, _USERS = 150, (3000, 12_000)  # That a candidate is scored on, by the budget.
_WIDE_DIMS = (512, 256, 128)
_FINAL_SHARE = 1 / 3  # Of the budget, for a table wider than the search's.
_STEPS, _EPOCHS = 160, (6, 40)  # A first length: this many steps, within these epochs.
_WIDE_EPOCHS = 4 / 3
_CANDIDATES = 6  # The search takes a sample of the users, if it could not train this many on all.
_LEAST_SEARCH, _SEARCH_A_PAIR = 2, 3e-3  # Seconds. More than this would only fit a log's noise.
_SMALLEST_SAMPLE = 200_000  # Pairs.
# What a budget too small for a search gives up, in order.
_SAVINGS: tuple[dict[str, Any], ...] = (
    {"low_rank.weight": 0, "blend.crowding": 0, "blend.popularity": 0, "schedule.denoise": 0},
    {"lightgcn.layers": 1, "schedule.learning_rate": 0.07, "itemknn.neighbours": 100},
)


class Size(NamedTuple):
    """A log's size, and what work on it costs, in seconds of two cores of a recent processor."""

    users: float
    items: float
    pairs: float

    @classmethod
    def of(cls, matrix: sparse.csr_array) -> Self:
        return cls(*matrix.shape, matrix.nnz)

    def sampled(self, share: float) -> "Size":
        return Size(self.users * share, self.items, self.pairs * share)

    def training(self, recipe: Recipe) -> float:
        losses = math.pow(sum(bool(each.weight) for each in recipe.objectives), 0.9)
        product: float = 0.13e-9 * self.pairs * getattr(recipe.encoder, "layers", 0)
        step = 2e-3 * losses + recipe.dim * (product + 2.8e-9 * (self.users + self.items))
        steps = len(recipe.schedule.steps(int(self.pairs)))
        epoch = steps * step + 6e-9 * self.pairs * (recipe.dim + 32) * losses
        return (recipe.epochs or 1) * epoch

    def fitting(self, form: ClosedForm) -> float:
        if isinstance(form, LowRank):
            return 1e-9 * (form.iterations + 1) * form.rank * (self.pairs + 20 * self.items)
        return 0.8e-6 * self.pairs if isinstance(form, ItemKNN) else 0

    def delivering(self, recipe: Recipe) -> float:
        """All of a final run."""
        extras = bool(recipe.schedule.denoise) + bool(recipe.blend and recipe.blend.crowding)
        after = (
            recipe.dim * (1e-9 * self.pairs + 30e-9 * (self.users + self.items)) * (1 + 2 * extras)
        )
        return self.training(recipe) + sum(map(self.fitting, recipe.weighted_forms)) + after

    def scoring(self, recipe: Recipe, users: float) -> float:
        users = min(self.users, users)
        return 0.05 + users * (250e-6 + self.items * (2.5e-9 + 15e-12 * recipe.dim))

    def candidate(self, recipe: Recipe, users: int) -> float:
        return self.training(recipe) + self.scoring(recipe, users)


@dataclass(frozen=True)
class Plan:
    budget: float
    start: Recipe  # The search's first candidate.
    wider: dict[str, Any]  # Changes that are left to the end, since they make training slow.
    searching: float = 0  # What the search may spend.
    share: float = 1  # Of the users, for the search.
    users: int = 0  # That a candidate is scored on, at most.

    @classmethod
    def of(cls, recipe: Recipe, size: Size) -> Self:
        assert recipe.auto
        budget, given = recipe.auto.budget or default_budget(size.pairs), recipe.auto.given

        def changed(base: Recipe, changes: dict[str, Any]) -> Recipe:
            return with_settings(base, {k: v for k, v in changes.items() if k not in given})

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
        share, users = 1.0, int(min(max(_USERS_A_SECOND * budget, _USERS[0]), _USERS[1]))
        while _CANDIDATES * size.sampled(share).candidate(start, users) > left:
            if size.pairs * share / 2 < _SMALLEST_SAMPLE:
                break
            share /= 2
        if 2 * size.sampled(share).candidate(start, users) <= left:
            return cls(budget, start, wider, left, share, users)

        start = changed(start, wider)
        for saving in _SAVINGS:
            if size.delivering(start) > budget:
                start = changed(start, saving)
        over = size.delivering(start) - budget
        epochs = math.floor(epochs * (1 - max(over, 0) / size.training(start)))
        # After one epoch, the vectors know less than the neighbours do.
        length = {"epochs": epochs} if epochs > 1 else {"epochs": 1, "itemknn.weight": 1}
        return cls(budget, changed(start, length), {})


def _first_settings(size: Size) -> dict[str, Any]:
    """The less evidence a log has, the softer the loss that does best on it."""
    if size.pairs < 8 * size.users:
        return {"softmax.temperature": 0.28, "lightgcn.layers": 3}
    return {"softmax.temperature": 0.115 if size.pairs > 300_000 else 0.2, "lightgcn.layers": 2}


def default_budget(pairs: float) -> float:
    """Seconds for a small log, minutes for a million pairs, and then linear in the pairs."""
    return min(2 + 180 * math.pow(pairs / 1e6, 1.2), 160 + 40e-6 * pairs)
