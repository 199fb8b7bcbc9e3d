"""A score, split among the items of a history."""

import numpy as np
import polars as pl

from twinrec.recommender.people import People
from twinrec.recommender.ranker import Ranker

_ROUNDING = 1e-5  # Of the parts' total size. A smaller remainder is float32's, and is left out.


def contributions(ranker: Ranker, person: People, item: int, item_ids: pl.Series) -> pl.DataFrame:
    scorers = (ranker.popular,) if person.is_blank[0] else ranker.scorers
    parts = np.zeros(person.history.nnz, np.float32)
    remainders: dict[str, float] = {}
    for scorer in scorers:
        own = scorer.parts(person, item)
        parts += own
        rest = scorer.score_some(person, np.array([[item]])).item() - own.sum(dtype=float)
        if abs(rest) > _ROUNDING * np.abs(own).sum():
            remainders[scorer.remainder] = remainders.get(scorer.remainder, 0) + rest
    if not remainders and not parts.any():
        remainders[scorers[0].remainder] = 0
    order = (-parts).argsort(kind="stable")[: len(parts) * parts.any()]
    return pl.DataFrame(
        [
            item_ids.gather(person.history.indices[order]).extend_constant(None, len(remainders)),
            pl.Series("kind", ["history"] * len(order) + list(remainders)),
            pl.Series(
                "contribution", np.append(parts[order], list(remainders.values())), pl.Float32
            ),
        ]
    )
