"""Encoders: from a graph and a table of parameters to a vector for each node."""

from typing import ClassVar

from pydantic import Field
from torch import Tensor

from twinrec.errors import TwinrecError
from twinrec.nn.graph import Graph
from twinrec.nn.parts import Part


class Encoder(Part):
    """Maps the table, of shape (nodes, dim), to the nodes' vectors."""

    # Whether the output is a fixed linear function of the table. If so, a twin costs no pass.
    linear: ClassVar[bool] = False

    def __call__(self, graph: Graph, table: Tensor) -> Tensor:
        raise NotImplementedError


class LightGCN(Encoder):
    """The mean of A^l · E over layers l (TwinCL, eq. 7). With no layers, matrix factorisation."""

    linear: ClassVar[bool] = True

    layers: int = Field(default=3, ge=0, le=16, description="Rounds of propagation, L.")
    first_layer: int = Field(default=0, ge=0, description="The first layer in the mean.")

    def __post_init__(self) -> None:
        if self.first_layer > self.layers:
            raise TwinrecError(
                f"first_layer ({self.first_layer}) cannot be above layers ({self.layers})"
            )

    def __call__(self, graph: Graph, table: Tensor) -> Tensor:
        return graph.propagate(table, self.first_layer, self.layers)
