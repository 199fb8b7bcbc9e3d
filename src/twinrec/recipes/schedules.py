"""Schedules: how an epoch's pairs become steps of Adam."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar

from pydantic import Field

from twinrec.errors import TwinrecError
from twinrec.nn.parts import Around, Part

_MAX_BLOCK = 8192  # A block's similarities are held whole.


class Schedule(Part):
    """The settings of the one training loop. `PAPER` and `FAST` are two values of it."""

    structure: ClassVar[tuple[str, ...]] = ("name",)

    name: str
    learning_rate: Annotated[float, Around(4)] = Field(
        default=1e-3, gt=0, le=10, description="Adam's rate at the start."
    )
    weight_rate: float | None = Field(
        default=None, gt=0, le=10, description="The same for weight matrices. Unset: the table's."
    )
    decay: bool = Field(default=False, description="Whether the rate falls linearly to zero.")
    beta1: float = Field(default=0.9, ge=0, lt=1, description="Adam's memory of the gradient.")
    beta2: float = Field(default=0.999, ge=0, lt=1, description="Adam's memory of its square.")
    init_scale: float | None = Field(
        default=None, gt=0, description="The table's initial deviation. Unset: Xavier uniform."
    )
    batch_size: int = Field(
        default=2048, ge=2, le=_MAX_BLOCK, description="The batch that the losses are defined on."
    )
    block_size: int | None = Field(
        default=None,
        ge=2,
        le=_MAX_BLOCK,
        description="Pairs that are each other's negatives. Unset: a whole batch.",
    )
    steps_per_epoch: int | None = Field(
        default=None, ge=1, description="Updates in an epoch, at most. Unset: one for each block."
    )
    step_size: int | None = Field(
        default=None, ge=1, description="Pairs that earn a step, so that a small log takes fewer."
    )
    epoch_share: float = Field(
        default=1, gt=0, le=1, description="Cuts each epoch to this share of its steps, rounded up."
    )
    denoise: float = Field(
        default=0, ge=0, description="Filters the trained table, for strangers' sake. 0 is none."
    )
    patience: int = Field(
        default=1000,
        ge=1,
        description="Idle steps that end the search for a length. With decay, 4× end it anyway.",
    )

    @property
    def block(self) -> int:
        return min(self.block_size or self.batch_size, self.batch_size)

    def steps(self, pairs: int, of_all_ranks: Sequence[int] = ()) -> list[slice]:
        """Share an epoch's pairs among its steps, evenly and in whole blocks."""
        blocks = -(-pairs // self.block)
        counts = of_all_ranks or [pairs]
        most = -(-min(counts) // self.block), -(-sum(counts) // (self.step_size or 1))
        steps = min(self.steps_per_epoch or blocks, *most)
        ends = [blocks * step // steps * self.block for step in range(steps + 1)]
        return [
            slice(ends[step], ends[step + 1]) for step in range(math.ceil(steps * self.epoch_share))
        ]


PAPER = Schedule("paper")
FAST = Schedule(
    "fast",
    learning_rate=0.05,
    weight_rate=0.001,
    decay=True,
    beta1=0.7,
    beta2=0.9,
    init_scale=0.05,
    block_size=128,
    steps_per_epoch=64,
    step_size=8192,
    patience=128,
)


def length_in_words(epochs: int, schedule: dict[str, Any]) -> str:
    """`schedule` is as a saved model describes it."""
    share: float = schedule["epoch_share"]
    return f"{epochs} epoch{'s' * (epochs > 1)}" + f" cut to {100 * share:.3g}%" * (share < 1)


def schedule_named(name: str) -> Schedule:
    for schedule in FAST, PAPER:
        if schedule.name == name:
            return schedule
    raise TwinrecError(f"the schedule is fast or paper, not {name!r}")
