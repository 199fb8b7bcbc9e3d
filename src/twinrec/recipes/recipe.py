"""A recipe: everything that decides which model comes out of a log."""

from typing import Annotated, ClassVar

from pydantic import BeforeValidator, Field
from scipy import sparse

from twinrec.data.options import parse_duration
from twinrec.data.splits import Method
from twinrec.errors import TwinrecError
from twinrec.nn.losses import Objective
from twinrec.nn.network import Encoder
from twinrec.nn.parts import Around, Part
from twinrec.recipes.blending import Blend, corrected, on_one_scale
from twinrec.recipes.closed_form import ClosedForm
from twinrec.recipes.schedules import FAST, Schedule
from twinrec.recommender.scorers import Scorer


def _seconds(budget: str | float | None) -> float | None:
    return None if budget is None else parse_duration(budget, "--budget")


class Auto(Part):
    """Lets validation data choose the settings that are not given, unless `epochs` is."""

    structure: ClassVar[tuple[str, ...]] = ("given",)

    budget: Annotated[float | None, BeforeValidator(_seconds)] = Field(
        default=None, gt=0, description="The work, in seconds of two cores. Unset: by log size."
    )
    given: tuple[str, ...] = ()  # Keys of settings.


class Recipe(Part):
    """An encoder trained on weighted objectives, scorers fitted in closed form, or both."""

    structure: ClassVar[tuple[str, ...]] = (
        "encoder",
        "objectives",
        "closed_forms",
        "blend",
        "auto",
        "name",
    )

    encoder: Encoder | None = None
    objectives: tuple[Objective, ...] = ()
    closed_forms: tuple[ClosedForm, ...] = ()
    schedule: Schedule = FAST
    name: str = "custom"
    blend: Blend | None = Field(default=None, kw_only=True)
    auto: Auto | None = Field(default=None, kw_only=True)
    dim: int = Field(default=64, ge=1, le=4096, description="The length of a node's vector.")
    epochs: Annotated[int | None, Around(2)] = Field(
        default=None, ge=1, description="Passes over the pairs. Unset: chosen on validation data."
    )
    seed: int = Field(default=0, ge=0, lt=2**32, description="Fixes every random choice.")
    validation: Method | None = Field(
        default=None,
        description="The split that finds the length: random, last, latest or time.",
    )
    validation_size: float = Field(
        default=0.1, gt=0, lt=1, description="The share of the pairs that it holds out."
    )

    def __post_init__(self) -> None:
        if self.encoder is None and (self.objectives or not self.closed_forms):
            raise TwinrecError("a recipe needs an encoder, unless it is closed forms alone")
        if self.encoder is not None and not any(each.weight for each in self.objectives):
            raise TwinrecError("an encoder needs an objective with a weight above 0")
        if self.encoder is None and not self.weighted_forms:
            raise TwinrecError("every scorer has the weight 0; give one a weight above that")

    @property
    def weighted_forms(self) -> tuple[ClosedForm, ...]:
        return tuple(form for form in self.closed_forms if form.weight)

    def fit_closed_forms(self, matrix: sparse.csr_array) -> tuple[Scorer, ...]:
        return tuple(
            self.finished(form(matrix, self.dim, self.seed), matrix, form)
            for form in self.weighted_forms
        )

    def finished(
        self, scorer: Scorer, matrix: sparse.csr_array, form: ClosedForm | None = None
    ) -> Scorer:
        """A closed form's scorer, or the learnt vectors, as a term of the model's sum."""
        scorer = on_one_scale(scorer, matrix) if self.blend else scorer
        return corrected(scorer, form or self.blend, matrix)
