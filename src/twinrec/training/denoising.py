"""Taking out of a table what the training graph cannot see."""

import torch
from torch import Tensor

from twinrec.nn.graph import Graph

_ITERATIONS = 12
_COLUMNS_AT_ONCE = 32  # The solver holds eight copies of them.


def denoised(table: Tensor, graph: Graph, strength: float) -> Tensor:
    """Return A²(A² + λ)⁻¹ · table, where λ is `strength` times A²'s mean eigenvalue.

    Large steps leave noise in the directions that A all but removes. It cancels over the histories
    of the training graph and over no other, so it costs only strangers their accuracy.
    """
    ridge = strength * graph.mean_square_eigenvalue()
    result = torch.empty_like(table)
    for start in range(0, table.shape[1], _COLUMNS_AT_ONCE):
        columns = slice(start, start + _COLUMNS_AT_ONCE)
        result[:, columns] = _by_conjugate_gradients(table[:, columns].contiguous(), graph, ridge)
    return result


def _by_conjugate_gradients(table: Tensor, graph: Graph, ridge: Tensor) -> Tensor:
    solution, residual = torch.zeros_like(table), graph.propagate(table, 2, 2)
    direction, error = residual.clone(), graph.dot(residual, residual)
    for _ in range(_ITERATIONS):
        product = graph.propagate(direction, 2, 2).addcmul_(direction, ridge)
        length = error / graph.dot(direction, product).clamp_min(1e-30)
        solution.addcmul_(direction, length)
        residual.addcmul_(product, -length)
        del product
        before, error = error, graph.dot(residual, residual)
        direction.mul_(error / before.clamp_min(1e-30)).add_(residual)
    return solution
