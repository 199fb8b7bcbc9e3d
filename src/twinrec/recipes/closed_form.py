"""Scorers that are computed from the matrix, outside the training loop."""

import warnings
from typing import Annotated, Any

import numpy as np
import torch
from numpy.polynomial.chebyshev import chebinterpolate
from pydantic import Field
from scipy import sparse
from threadpoolctl import threadpool_limits

from twinrec.errors import require_extra
from twinrec.nn.parts import Around, Part, Range
from twinrec.recipes.blending import LengthPower, PopularityPower
from twinrec.recommender.neighbours import LONGEST_HISTORY, Neighbours
from twinrec.recommender.polynomial import Polynomial
from twinrec.recommender.scorers import Prior, Scorer, Vectors, normalised, powers, received

_Exponent = Annotated[float, Field(ge=0, le=2), Range(0, 1)]


class ClosedForm(Part):
    """Fits one scorer. The recipe multiplies its scores by `weight`, and skips it at 0."""

    weight: Annotated[float, Around(4)] = Field(
        default=1.0, ge=0, kw_only=True, description="Its weight in the score."
    )

    def __call__(self, matrix: sparse.csr_array, dim: int = 64, seed: int = 0) -> Scorer:
        raise NotImplementedError


class Popularity(ClosedForm):
    """Scores an item by its number of users."""

    def __call__(self, matrix: sparse.csr_array, dim: int = 64, seed: int = 0) -> Scorer:
        return Prior.of(matrix)


class ItemKNN(ClosedForm):
    """Co-occurrence over the two items' degrees. The defaults are the cosine."""

    neighbours: Annotated[int, Range(20, 1000)] = Field(
        default=200, ge=1, description="The strongest neighbours that an item keeps."
    )
    source: _Exponent = Field(default=0.5, description="Divides by the seen item's degree to this.")
    user: _Exponent = Field(default=0, description="Divides by a shared user's degree to this.")
    target: _Exponent = Field(default=0.5, description="Divides by the new item's degree to this.")
    history: int = Field(
        default=LONGEST_HISTORY,
        ge=2,
        description="A user's history of more items is sampled down to about this many.",
    )
    popularity: PopularityPower = 0

    def __call__(self, matrix: sparse.csr_array, dim: int = 64, seed: int = 0) -> Scorer:
        exponents = self.source, self.user, self.target
        return Neighbours.fit(matrix, self.neighbours, *exponents, self.history)


class GraphFilter(ClosedForm):
    """ChebyCF's fit to ½ − ½ sign(x) |x|^φ in x = 1 − 2P. The defaults give GF-CF's P."""

    order: int = Field(default=1, ge=1, le=64, description="The polynomial's degree, K.")
    flatness: Annotated[float, Range(1, 20)] = Field(
        default=1, gt=0, description="How flat the curve is in the middle, φ."
    )
    exponent: _Exponent = Field(default=0, description="Of the items' degrees on both sides, β.")

    def __call__(self, matrix: sparse.csr_array, dim: int = 64, seed: int = 0) -> Scorer:
        def curve(x: Any) -> Any:
            return (1 - np.sign(x) * abs(x) ** self.flatness) / 2

        fit = chebinterpolate(curve, self.order)
        return Polynomial.fit(matrix, fit.astype(np.float32), self.exponent)


class LowRank(ClosedForm):
    """D^-β V Vᵀ D^β, with V the normalised matrix's top singular vectors: the ideal low pass."""

    rank: Annotated[int, Range(16, 1024)] = Field(
        default=256, ge=1, le=4096, description="Singular vectors, and at most a quarter of all."
    )
    exponent: _Exponent = Field(default=0.5, description="Of the items' degrees on both sides, β.")
    iterations: int = Field(default=8, ge=0, description="Passes of the randomised SVD.")
    popularity: PopularityPower = 0
    length: LengthPower = 0

    def __call__(self, matrix: sparse.csr_array, dim: int = 64, seed: int = 0) -> Scorer:
        rank = max(min(self.rank, min(matrix.shape) // 4), 1)
        graph, width = normalised(matrix), min(rank + rank // 8 + 8, *matrix.shape)
        with torch.random.fork_rng([]), warnings.catch_warnings(action="ignore"):  # CSR is "beta".
            torch.default_generator.manual_seed(seed)
            starts, columns, weights = map(torch.tensor, (graph.indptr, graph.indices, graph.data))
            tensor = torch.sparse_csr_tensor(starts, columns, weights, graph.shape)
            basis = torch.svd_lowrank(tensor, width, self.iterations)[2][:, :rank].numpy()
        degrees = matrix.sum(axis=0)[:, None]
        messages = np.ascontiguousarray(basis * powers(degrees, -self.exponent))
        items = np.ascontiguousarray(basis * powers(degrees, self.exponent))
        return Vectors(received(matrix, messages), items, item_messages=messages, is_exact=True)


class ALS(ClosedForm):
    """`implicit`'s alternating least squares (Hu, Koren and Volinsky, 2008)."""

    confidence: Annotated[float, Range(1, 100)] = Field(
        default=20, gt=0, description="The weight of a seen pair against an unseen one, α."
    )
    regularization: Annotated[float, Range(0.01, 1000)] = Field(
        default=20, ge=0, description="The weight of the vectors' squared lengths."
    )
    iterations: int = Field(default=15, ge=1, description="Passes over users and items.")

    def __call__(self, matrix: sparse.csr_array, dim: int = 64, seed: int = 0) -> Scorer:
        require_extra("als", "als", "implicit")
        from implicit.cpu.als import AlternatingLeastSquares

        with threadpool_limits(1, "blas"):  # implicit has threads of its own.
            peer = AlternatingLeastSquares(
                dim,
                self.regularization,
                self.confidence,
                iterations=self.iterations,
                random_state=seed,
            )
            peer.fit(sparse.csr_matrix(matrix), show_progress=False)
        return Vectors(peer.user_factors, peer.item_factors)
