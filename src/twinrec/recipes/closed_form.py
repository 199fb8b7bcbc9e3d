"""Scorers that are computed from the matrix, with no training."""

import numpy as np
from pydantic import Field
from scipy import sparse

from twinrec.nn.parts import Part
from twinrec.recommender.scorers import Prior, Scorer


class ClosedForm(Part):
    """Fits one scorer, whose scores are multiplied by `weight` in the model's sum."""

    weight: float = Field(default=1.0, gt=0, kw_only=True, description="Its weight in the score.")

    def __call__(self, matrix: sparse.csr_array) -> Scorer:
        raise NotImplementedError


class Popularity(ClosedForm):
    """Scores an item by its number of users."""

    def __call__(self, matrix: sparse.csr_array) -> Scorer:
        return Prior((self.weight * matrix.sum(axis=0)).astype(np.float32))
