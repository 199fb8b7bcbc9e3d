"""`auto`'s search: one setting at a time, with the blend fitted anew for each candidate."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from operator import itemgetter
from typing import Any

from twinrec.ranking.metrics import CUTOFFS
from twinrec.recipes.blending import TRAITS
from twinrec.recipes.recipe import Recipe
from twinrec.recipes.settings import settings, with_settings
from twinrec.recommender.scorers import Vectors
from twinrec.training.length import WATCHED, Validation
from twinrec.training.planning import FIRST_ROUNDS, Plan, Size
from twinrec.training.weighing import PRIOR_WEIGHT, TREND, Term, Weighing

Changes = dict[str, Any]

_GAIN = 1.002  # A candidate must beat the best by this much.
_WIDER_LOSS = 0.995  # A wider table is kept unless it is this much worse.
_NEGLIGIBLE = 0.02  # A closed form with a smaller weight is left out.
_ROUNDS = 3


def _each(key: str, *values: Any) -> list[Changes]:
    return [{key: value} for value in values]


def _ladders(epochs: int, size: Size) -> list[list[Changes]]:
    """The search steps along each while it gains. The likeliest gains come first."""
    keys = "softmax.weight", "align_uniform.weight", "contrast.weight"
    most = min(size.users, size.items)  # The rank stops at a quarter of it.
    lengths = sorted({max(round(epochs * factor), 1) for factor in (1 / 8, 1 / 4, 1 / 2, 1, 2, 4)})
    return [
        _each("itemknn.source", 0.1, 0.4, 0.7, 1),
        _each("softmax.temperature", 0.05, 0.07, 0.09, 0.115, 0.15, 0.2, 0.28, 0.4, 0.6),
        _each("low_rank.rank", *(n for n in (4, 8, 16, 32, 64, 128) if 4 * n <= most or n == 64)),
        _each("lightgcn.layers", 1, 2, 3, 4),
        _each("itemknn.user", 0, 0.5, 1),
        [dict(zip(keys, weights, strict=True)) for weights in ((1, 0, 0), (0, 1, 0.5))],
        _each("epochs", *lengths),
        _each("itemknn.neighbours", 20, 60, 200, 600),
    ]


class Chooser:
    """`checks` are the candidates so far. A resumed search reads them, and goes the same way.

    The first `earlier` of them are of another search, on a sample.
    """

    def __init__(
        self,
        plan: Plan,
        given: tuple[str, ...],
        validation: Validation,
        checks: list[dict[str, Any]],
        train: Callable[[Recipe, str], Vectors],
        earlier: int = 0,
    ) -> None:
        self._earlier = earlier
        self._plan = plan
        self._given = given
        self.validation = validation
        self._checks = checks
        self._train = train
        self._size = Size.of(validation.matrix)
        self._start = {each.key: each.value for each in settings(plan.start)}
        self._prefixes = {
            each.route[1]: each.key.partition(".")[0]
            for each in settings(plan.start)
            if each.route[0] == "closed_forms"
        }
        blend = {
            f"{prefix}.{name}"
            for prefix in ("blend", *self._prefixes.values())
            for name in ("weight", *TRAITS)
        }
        usual = {
            key: value
            for key, value in self._start.items()
            if key in blend or (key == TREND and validation.recent is not None)
        }
        self._weighing = Weighing(validation, usual, given)
        self._terms: dict[Any, Term] = {}
        self._tried: list[Changes] = []
        self._paid: set[Any] = set()
        self._spent = 0.0
        self.best: dict[str, Any] = {}

    @property
    def count(self) -> int:
        """Of the candidates so far."""
        return self._earlier + len(self._tried)

    def run(self, proposal: Changes) -> Changes:
        """Return what to change in the plan's first candidate."""
        self._try({}, gain=0)
        if proposal and self._affords(proposal, self._plan.searching):
            self._try(proposal, _GAIN)
        wider = self._plan.wider
        reserve = self._cost(wider) if wider else 0
        checks_wider = 0 < reserve < self._plan.searching / 2
        limit = self._plan.searching - reserve * checks_wider
        for _ in range(_ROUNDS):
            for ladder in _ladders(self._start["epochs"], self._size):
                self._climb(ladder, limit)
        wider = self._plan.widened(self.best["changes"])
        if self._plan.size:  # The search may have made this check dearer than its reserve.
            left = self._plan.searching - self._spent - self._plan.surcharge(self._changes({}))
            checks_wider &= self._cost(wider) <= left
        if checks_wider:
            self._try(wider, _WIDER_LOSS)
        chosen: Changes = self.best["changes"] | ({} if checks_wider else wider)
        return chosen | {
            key: 0 if key.endswith(".weight") and value < _NEGLIGIBLE else value
            for key, value in self.best["blend"].items()
            if key not in self._given
        }

    def _climb(self, ladder: list[Changes], limit: float) -> None:
        keys = ladder[0].keys()
        if keys & set(self._given) or any(map(self._is_off, keys)):
            return
        if (present := {key: self._value(key) for key in keys}) not in ladder:
            return
        here = ladder.index(present)
        for rungs in ladder[here + 1 :], ladder[:here][::-1]:
            before = self.best
            for rung in rungs:
                if not self._affords(rung, limit) or not self._try(rung, _GAIN):
                    break
            if self.best is not before:
                return

    def _affords(self, move: Changes, limit: float) -> bool:
        """It may be tried and lose, so the dearer of the two final runs counts."""
        finals = (self._plan.surcharge(self._changes(each)) for each in (move, {}))
        return self._spent + self._cost(move) + max(finals) <= limit

    def _is_off(self, key: str) -> bool:
        """Whether the setting is of a part that has no weight."""
        weight = f"{key.partition('.')[0]}.weight"
        return key != weight and weight in self._start and not self._value(weight)

    def _value(self, key: str) -> Any:
        return self.best["changes"].get(key, self._start[key])

    def _changes(self, move: Changes) -> Changes:
        changes = self.best.get("changes", {}) | move
        return {key: value for key, value in changes.items() if value != self._start[key]}

    def _cost(self, move: Changes) -> float:
        recipe = with_settings(self._plan.start, self._changes(move))
        unpaid = (part for _, part in self._parts(recipe) if part not in self._paid)
        rounds = 1 if self.best else FIRST_ROUNDS
        return rounds * self._size.scoring(recipe, self._plan.users) + sum(
            self._size.training(part) if isinstance(part, Recipe) else self._size.fitting(part)
            for part in unpaid
        )

    def _parts(self, recipe: Recipe) -> Iterator[tuple[str, Any]]:
        """Each scorer's prefix, and all that decides it."""
        yield "blend", replace(recipe, closed_forms=(), auto=None)
        for number, form in enumerate(recipe.closed_forms):
            if form.weight:
                yield self._prefixes[number], form

    def _try(self, move: Changes, gain: float) -> bool:
        """Score the best candidate with one more change, and keep that if it gains."""
        if (changes := self._changes(move)) in self._tried:
            return False
        recipe = with_settings(self._plan.start, changes)
        self._spent += self._cost(move)
        if len(self._checks) == self.count:
            change = ", ".join(f"{key} {value}" for key, value in move.items())
            self._checks.append(
                {
                    "change": change or "the first settings",
                    "changes": changes,
                    **self._scored(recipe),
                }
            )
        check = self._checks[self.count]
        self._tried.append(changes)
        check["kept"] = not self.best or check[WATCHED] > gain * self.best[WATCHED]
        if check["kept"]:
            self.best, self._paid = check, {part for _, part in self._parts(recipe)}
        self._terms = {part: term for part, term in self._terms.items() if part in self._paid}
        return bool(check["kept"])

    def _scored(self, recipe: Recipe) -> dict[str, Any]:
        matrix, terms = self.validation.matrix, []
        for prefix, part in self._parts(recipe):
            if part not in self._terms:
                if isinstance(part, Recipe):
                    scorer = self._train(part, f"candidate {self.count + 1}")
                else:
                    scorer = part(matrix, recipe.dim, recipe.seed)
                self._terms[part] = Term(prefix, scorer, self.validation)
            terms.append(self._terms[part])
        if self.best:
            return self._weighed(terms, self.best["blend"])
        # The preset's blend may be far from the best, most of all if popularity is all there is.
        starts = [usual := dict(self._weighing.usual)]
        if PRIOR_WEIGHT not in self._given:
            starts.append(usual | {PRIOR_WEIGHT: 10})
        first = max((self._weighed(terms, start) for start in starts), key=itemgetter(WATCHED))
        return self._weighed(terms, first["blend"])

    def _weighed(self, terms: list[Term], start: dict[str, float]) -> dict[str, Any]:
        blend, lists = self._weighing.fit(terms, start)
        marked = self.validation.marked(lists)
        metrics = marked.means(CUTOFFS) | {"groups": marked.groups()}
        return {"blend": blend, "metrics": metrics, WATCHED: metrics[WATCHED]}
