"""What is done to scorers after they are fitted: a factor for each item's score."""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from scipy import sparse

from twinrec.data.trends import trends
from twinrec.nn.pairwise import pairwise_logsumexp
from twinrec.nn.parts import Part
from twinrec.ranking.topk import Scores
from twinrec.recommender.ranker import Ranker
from twinrec.recommender.scorers import Scorer, Vectors

PopularityPower = Annotated[
    float, Field(ge=-4, le=4, description="Multiplies an item's score by its degree to this.")
]
LengthPower = Annotated[
    float, Field(ge=-4, le=4, description="The same for its vector's length. -1 is the cosine.")
]
TRAITS = ("popularity", "length", "crowding")
_SAMPLE_USERS, _BEST = 500, 20
_CROWD, _CROWD_SHARPNESS, _ITEMS_AT_ONCE = 8192, 8, 256


class Blend(Part):
    """Puts a recipe's scorers on one scale, and corrects the learnt vectors' scores."""

    popularity: PopularityPower = 0
    length: LengthPower = 0
    trend: float = Field(
        default=0, ge=0, le=4, description="The same for its recent share of a log with times."
    )
    crowding: float = Field(
        default=0, ge=-4, le=4, description="The same for how many users lie close to the item."
    )


def on_one_scale(scorer: Scorer, matrix: sparse.csr_array) -> Scorer:
    """Scale a scorer so that the top 20 of its lists average 1."""
    users = np.flatnonzero(np.diff(matrix.indptr))
    best = Ranker(matrix, (scorer,)).rank(users[:: -(-len(users) // _SAMPLE_USERS)], _BEST).scores
    size = np.abs(best).mean() if best.any() else 1
    return scorer.scaled(np.full(matrix.shape[1], 1 / size, np.float32))


def corrected(scorer: Scorer, part: Part | None, matrix: sparse.csr_array) -> Scorer:
    """Apply the part's weight, and its power of each trait."""
    logs = np.full(matrix.shape[1], np.log(getattr(part, "weight", 1)), np.float32)
    for name in TRAITS:
        if power := getattr(part, name, 0):
            logs += power * trait(name, scorer, matrix)
    return scorer.scaled(np.exp(logs)) if logs.any() else scorer


def trending(
    scorers: tuple[Scorer, ...],
    blend: Blend | None,
    recent: Scores | None,
    matrix: sparse.csr_array,
) -> tuple[Scorer, ...]:
    """The trend multiplies the whole score, and so each scorer's."""
    if blend is None or recent is None or not blend.trend:
        return scorers
    factors = np.exp(blend.trend * trend_of(recent, matrix))
    return tuple(scorer.scaled(factors) for scorer in scorers)


def trend_of(recent: Scores, matrix: sparse.csr_array) -> Scores:
    return trends(recent, np.bincount(matrix.indices, minlength=matrix.shape[1]))


def trait(name: str, scorer: Scorer, matrix: sparse.csr_array) -> Scores:
    """A logarithm for each item, which is 0 for the average pair's item and for one with none."""
    degrees = matrix.sum(axis=0)
    if name == "popularity" or not isinstance(scorer, Vectors):
        logs = np.log(degrees.clip(1e-9))
    elif name == "length":
        lengths = np.linalg.norm(scorer.items, axis=1)
        logs = np.log(lengths.clip(0.05 * lengths.mean() + 1e-30))  # Noise stays small.
    else:
        logs = _crowding(scorer, matrix)
    return np.where(degrees > 0, logs - np.average(logs, weights=degrees), 0).astype(np.float32)


def _crowding(vectors: Vectors, matrix: sparse.csr_array) -> Scores:
    """A soft count of the pairs whose user is near an item. Such an item is in too many lists."""
    pairs = np.linspace(0, matrix.nnz - 1, min(_CROWD, matrix.nnz))
    crowd = torch.tensor(vectors.unit_users[matrix.indptr.searchsorted(pairs, "right") - 1])
    blocks = torch.tensor(vectors.unit_items)[None].split(_ITEMS_AT_ONCE, dim=1)
    sums = [pairwise_logsumexp(block, crowd[None], _CROWD_SHARPNESS, own=0) for block in blocks]
    return torch.cat(sums, dim=1)[0].numpy()
