"""`Network`, the learnt state, and the two kinds of part that read it."""

import math
import zlib
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self, TypeVar, cast

import torch
from pydantic import Field
from torch import Tensor

from twinrec.errors import TwinrecError
from twinrec.nn.draws import Draws
from twinrec.nn.graph import Graph
from twinrec.nn.parts import Part

_Value = TypeVar("_Value")
_UNFINISHED = object()


class Encoder(Part):
    """Maps a network's table, over its graph, to a vector for each node."""

    table_width: ClassVar[int] = 1  # The table's columns, in multiples of `dim`.

    @property
    def is_linear(self) -> bool:
        """Whether the output is a fixed linear function of the table. Views then save passes."""
        return False

    def __call__(self, network: "Network") -> Tensor:
        raise NotImplementedError

    def messages(self, network: "Network") -> Tensor | None:
        """S, if the output is A·S plus a linear function of each node's own row.

        With it, a stranger's vector and an explanation are exact, and without it they are a fit.
        """
        return None


class View(Part):
    """One way for a step to see every node. Equal views are computed once a step."""

    structure: ClassVar[tuple[str, ...]] = ("draw",)

    draw: int = Field(default=0, kw_only=True)  # Tells two draws of a random view apart.

    def __call__(self, network: "Network") -> Tensor:
        raise NotImplementedError


@dataclass(eq=False)
class Network:
    """An encoder with its graph and its learnt state, as one step sees them."""

    encoder: Encoder
    graph: Graph
    table: Tensor  # (nodes, dim). Users come first.
    dtype: torch.dtype = torch.float32  # For dense products.
    seed: int = 0
    training: bool = True  # False for the delivered model, which has no dropout or noise.
    layer_graphs: tuple[Graph, ...] = ()  # In place of `graph`, one for each layer.
    weights: dict[str, Tensor] = field(default_factory=dict)  # Learnt, beside the table.
    memory: dict[str, Tensor] = field(default_factory=dict)  # Not learnt, but checkpointed.
    epoch: int = 0  # From 0, like `step`, which counts within the epoch.
    step: int = 0
    draws: Draws = field(default=cast(Draws, None))
    _this_epoch: dict[str, Any] = field(default_factory=dict)
    _this_step: dict[Hashable, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.draws is None:
            self.move_to(self.epoch, self.step)

    def move_to(self, epoch: int, step: int) -> None:
        """Random numbers depend on the position alone, so a run can go on from any step."""
        if epoch != self.epoch:
            self._this_epoch.clear()
        self.epoch, self.step = epoch, step
        self.draws = Draws(self.table.device, self.seed, epoch + 1, step + 1)

    def end_step(self) -> None:
        self._this_step.clear()

    def but(self, **changes: Any) -> Self:
        """Return this network with another `graph`, `table` or `encoder`."""
        return replace(self, _this_step={}, **changes)

    def encode(self) -> Tensor:
        return self._checked(self.encoder)

    def vectors(self, view: View) -> Tensor:
        """Return the view's vectors for this step, with a row for each node."""
        if not isinstance(view, View):
            raise TwinrecError(f"a view is an instance such as Main(), and not {view!r}")
        return self.once_a_step(view, lambda: self._checked(view))

    def once_a_step(self, key: Hashable, make: Callable[[], _Value]) -> _Value:
        if key not in self._this_step:
            self._this_step[key] = _UNFINISHED
            self._this_step[key] = make()
        if self._this_step[key] is _UNFINISHED:
            raise TwinrecError(
                f"{key!r} needs its own result; an encoder starts from network.table"
            )
        return cast(_Value, self._this_step[key])

    def once_an_epoch(self, name: str, make: Callable[[Draws], _Value]) -> _Value:
        """`make` must depend on its draws alone, since a resumed run calls it again."""
        if name not in self._this_epoch:
            draws = Draws(self.table.device, self.seed, self.epoch + 1, 0)
            self._this_epoch[name] = make(draws.named(name))
        return cast(_Value, self._this_epoch[name])

    def weight(self, name: str, *shape: int) -> Tensor:
        """Return a learnt tensor. A matrix starts as Xavier uniform, and a vector as zeros."""
        if name not in self.weights:
            values = torch.zeros(shape)
            if len(shape) > 1:
                generator = torch.Generator().manual_seed(zlib.crc32(name.encode(), self.seed))
                bound = math.sqrt(6 / sum(shape))
                values.uniform_(-bound, bound, generator=generator)
            self.weights[name] = values.to(self.table.device).requires_grad_()
        return self.weights[name]

    def linear(self, name: str, rows: Tensor, width: int = 0, bias: bool = False) -> Tensor:
        """Multiply rows by the learnt matrix of this name, which by default is square."""
        width = width or rows.shape[-1]
        matrix = self.weight(name, rows.shape[-1], width).to(self.dtype)
        result = (rows.to(self.dtype) @ matrix).to(rows.dtype)
        return result + self.weight(f"{name}.bias", width).to(rows.dtype) if bias else result

    def _checked(self, part: Encoder | View) -> Tensor:
        vectors = part(self)
        if not isinstance(vectors, Tensor) or vectors.shape[:-1] != (self.graph.n_nodes,):
            raise TwinrecError(
                f"{type(part).__name__} must return a tensor of shape ({self.graph.n_nodes}, dim), "
                f"and not {getattr(vectors, 'shape', type(vectors).__name__)}"
            )
        return vectors
