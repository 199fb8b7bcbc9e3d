"""Fitting a blend's weights and powers to validation pairs, with the scorers as they are."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor

from twinrec.ranking.metrics import CUTOFFS
from twinrec.ranking.topk import EXCLUDED, Block, Lists, Scores, copying, thread_count, top_k
from twinrec.recipes.blending import TRAITS, on_one_scale, trait, trend_of
from twinrec.recommender.people import People
from twinrec.recommender.ranker import Ranker, contains
from twinrec.recommender.scorers import Scorer
from twinrec.training.length import Validation

_POOL, _CUTOFF, _USERS_AT_ONCE = 100, 20, 256
_SHARPNESS = 5  # Of the step that says one item is above another, in a pool's deviations.
_MOST_HITS = 20_000
_REACH = 4
# How far each is expected to move from the preset's value. Few validation pairs move it less.
_SPREADS = {"weight": 0.7, "popularity": 0.15, "length": 0.5, "crowding": 0.2, "trend": 0.4}
_PRIOR_SPREAD = 2  # Popularity's weight goes from nothing to nearly all.
TREND, PRIOR_WEIGHT = "blend.trend", "popularity.weight"


class Term:
    """A scorer before its weight and powers. Their settings start with `prefix`."""

    def __init__(self, prefix: str, scorer: Scorer, validation: Validation) -> None:
        matrix, recent = validation.matrix, validation.recent
        self.prefix = prefix
        self.scorer = on_one_scale(scorer, matrix)
        self._trait = cache(partial(trait, scorer=self.scorer, matrix=matrix))
        self._n_items = matrix.shape[1]
        self._shared = {} if recent is None else {TREND: trend_of(recent, matrix)}

    def traits(self, values: Mapping[str, float]) -> dict[str, Scores]:
        """By setting. A weight is the exponential of a power, that of a trait which is always 1."""
        names = {f"{self.prefix}.{name}": name for name in ("weight", *TRAITS)}
        return self._shared | {
            key: np.ones(self._n_items, np.float32) if name == "weight" else self._trait(name)
            for key, name in names.items()
            if key in values
        }

    def weighed(self, values: Mapping[str, float]) -> Scorer:
        logs = sum(_power(key, values[key]) * each for key, each in self.traits(values).items())
        return self.scorer.scaled(np.exp(logs, dtype=np.float32))


@dataclass(frozen=True)
class Weighing:
    """Each validation user's best items under a blend, to be put in order again under others."""

    validation: Validation
    usual: Mapping[str, float]  # The preset's values.
    given: tuple[str, ...]  # The settings that stay.

    def fit(self, terms: list[Term], values: dict[str, float]) -> tuple[dict[str, float], Lists]:
        """Return better values, and the validation users' lists under them."""
        from scipy import optimize  # Slow to import, and only this search needs it.

        pool, scores = self._pool(terms, values)
        traits = [term.traits(values) for term in terms]
        columns = {key: column for each in traits for key, column in each.items()}
        keys = list(columns)
        owners = torch.tensor([[key in each for each in traits] for key in keys]).float()
        table = torch.tensor(np.stack(list(columns.values()), 1))

        def blended(powers: Tensor, items: Tensor, scores: Tensor) -> Tensor:
            factors = (table @ (powers[:, None] * owners)).exp()  # (items, terms)
            taken = factors.index_select(0, items.clamp_min(0).flatten())
            return (scores * taken.view(scores.shape)) @ torch.ones(len(terms))

        powers = np.array([_power(key, values[key]) for key in keys])
        rows, places, worths = self._hits(pool.numpy())
        if len(rows):
            items, at_hits = pool[rows], scores[rows]
            centres = torch.tensor([_power(key, self.usual[key]) for key in keys])
            spreads = np.array([_spread(key) for key in keys])

            def loss(steps: Scores) -> tuple[float, Scores]:
                moved = torch.tensor(steps * spreads, dtype=torch.float32, requires_grad=True)
                gain = _smooth_ndcg(blended(centres + moved, items, at_hits), items, places, worths)
                (-len(rows) * gain.log()).backward()
                assert moved.grad is not None
                value = -len(rows) * float(gain.detach().log()) + float(steps @ steps) / 2
                return value, moved.grad.numpy() * spreads + steps

            steps = (powers - centres.numpy()) / spreads
            bounds = [self._reach(key) for key in keys]
            options = {"maxfun": 40, "ftol": 1e-6, "maxcor": 20}
            best = optimize.minimize(loss, steps, jac=True, bounds=bounds, options=options)  # type: ignore[call-overload]
            powers = centres.numpy() + best.x * spreads
        final = blended(torch.tensor(powers).float(), pool, scores).masked_fill(pool < 0, EXCLUDED)
        lists = top_k(
            lambda rows: Block(copying(final.numpy()[rows])),
            np.arange(len(pool)),
            _POOL,
            max(CUTOFFS),
        )
        found = {
            key: float(f"{np.exp(power):.3g}") if key.endswith(".weight") else round(power, 3)
            for key, power in zip(keys, powers.tolist(), strict=True)
            if key not in self.given
        }
        return values | found, lists._replace(items=pool.numpy()[lists.rows, lists.items])

    def _reach(self, key: str) -> tuple[float, float]:
        """In spreads from the preset's value."""
        if key in self.given:
            return 0, 0
        return -self.usual[key] / _spread(key) if key == TREND else -_REACH, _REACH

    def _pool(self, terms: list[Term], values: Mapping[str, float]) -> tuple[Tensor, Tensor]:
        """Items of shape (users, pool), where -1 is none, and their (users, pool, terms) scores."""
        users, matrix = self.validation.users, self.validation.matrix
        lists = Ranker(matrix, tuple(term.weighed(values) for term in terms)).rank(users, _POOL)
        pool = np.full((len(users), _POOL), -1)
        pool[lists.rows, lists.ranks - 1] = lists.items
        scores = np.empty((*pool.shape, len(terms)), np.float32)

        def fill(start: int) -> None:
            rows = slice(start, start + _USERS_AT_ONCE)
            people = People(users[rows], matrix)
            for number, term in enumerate(terms):
                scores[rows, :, number] = term.scorer.score_some(people, pool[rows])

        with ThreadPoolExecutor(thread_count()) as threads:
            list(threads.map(fill, range(0, len(users), _USERS_AT_ONCE)))
        scores[pool < 0] = 0
        return torch.from_numpy(pool), torch.from_numpy(scores)

    def _hits(self, pool: Scores) -> tuple[Tensor, Tensor, Tensor]:
        """The row and place of each held-out pair in the pool, and 1 over its user's best DCG."""
        rows, places = np.nonzero(pool >= 0)
        relevant = self.validation.relevant
        hits = np.flatnonzero(contains(relevant, rows, pool[rows, places].astype(np.int64)))
        hits = np.random.default_rng(0).permutation(hits)[:_MOST_HITS]
        ideal = np.cumsum(1 / np.log2(np.arange(2, _CUTOFF + 2)))
        worths = 1 / ideal[np.diff(relevant.indptr)[rows[hits]].clip(max=_CUTOFF) - 1]
        return torch.tensor(rows[hits]), torch.tensor(places[hits]), torch.tensor(worths).float()


def _smooth_ndcg(scores: Tensor, items: Tensor, places: Tensor, worths: Tensor) -> Tensor:
    """NDCG@20 up to a factor, with sigmoids for its steps. Each row is the pool of one hit."""
    scale = _SHARPNESS / (scores.var(1, keepdim=True) + 1e-12).sqrt()
    above = ((scores - scores.gather(1, places[:, None])) * scale).sigmoid() * (items >= 0)
    ranks = 0.5 + above.sum(1)  # The hit itself counts as a half.
    return (worths * ((_CUTOFF + 0.5 - ranks) / 5).sigmoid() / (1 + ranks).log2()).sum()


def _spread(key: str) -> float:
    return _PRIOR_SPREAD if key == PRIOR_WEIGHT else _SPREADS[key.rpartition(".")[2]]


def _power(key: str, value: float) -> float:
    return float(np.log(value)) if key.endswith(".weight") else value
