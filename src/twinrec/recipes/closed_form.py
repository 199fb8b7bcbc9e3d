"""Scorers that are computed from the matrix, outside the training loop."""

from typing import Annotated

import numpy as np
from pydantic import Field
from scipy import sparse
from threadpoolctl import threadpool_limits

from twinrec.errors import require_extra
from twinrec.nn.parts import Part, Range
from twinrec.recommender.scorers import Prior, Scorer, Vectors


class ClosedForm(Part):
    """Fits one scorer, whose scores are multiplied by `weight` in the model's sum."""

    weight: float = Field(default=1.0, gt=0, kw_only=True, description="Its weight in the score.")

    def __call__(self, matrix: sparse.csr_array, dim: int = 64, seed: int = 0) -> Scorer:
        raise NotImplementedError


class Popularity(ClosedForm):
    """Scores an item by its number of users."""

    def __call__(self, matrix: sparse.csr_array, dim: int = 64, seed: int = 0) -> Scorer:
        return Prior((self.weight * matrix.sum(axis=0)).astype(np.float32))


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
        return Vectors(self.weight * peer.user_factors, peer.item_factors)
