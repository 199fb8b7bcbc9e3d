"""TwinCL as the paper and its authors' program state it, with no thought for speed.

One step of it is the unit of the speed targets, and the tests' oracle for the tuned step. It
shares no code with the package.
"""

import numpy as np
import torch
from torch.nn.functional import cross_entropy, normalize


def normalised_adjacency(matrix):
    """D^-½ B D^-½ as a COO tensor. Items follow users."""
    cells = matrix.tocoo()
    users, items = cells.row.astype(np.int64), cells.col.astype(np.int64) + matrix.shape[0]
    rows, columns = np.concatenate([users, items]), np.concatenate([items, users])
    weights = np.tile(cells.data, 2)
    degrees = np.bincount(rows, weights)
    order = np.lexsort((columns, rows))
    values = weights / np.sqrt(degrees[rows] * degrees[columns])
    return torch.sparse_coo_tensor(
        np.stack([rows, columns])[:, order],
        values[order].astype(np.float32),
        (sum(matrix.shape),) * 2,
        check_invariants=False,
    )


def lightgcn(adjacency, table, first_layer, layers):
    outputs = [table]
    while len(outputs) <= layers:
        outputs.append(torch.sparse.mm(adjacency, outputs[-1]))
    return torch.stack(outputs[first_layer:], dim=1).mean(dim=1)


def alignment(users, items):
    return (normalize(users) - normalize(items)).norm(dim=1).pow(2).mean()


def uniformity(rows):
    return torch.pdist(normalize(rows)).pow(2).mul(-2).exp().mean().log()


def info_nce(anchors, targets, temperature):
    similarities = normalize(anchors) @ normalize(targets).T
    return cross_entropy(
        similarities / temperature, torch.arange(len(anchors), device=anchors.device)
    )


class TwinCL:
    """The paper's settings for Yelp2018."""

    def __init__(self, matrix, table):
        self.adjacency = normalised_adjacency(matrix).to(table.device)
        self.table = table.detach().clone().requires_grad_()
        self.twin = table.detach().clone()
        self.optimiser = torch.optim.Adam([self.table], lr=1e-3)

    def encode(self, table):
        return lightgcn(self.adjacency, table, first_layer=1, layers=3)

    def step(self, users, items):
        """Update on one batch of node numbers, and return its loss."""
        nodes = self.encode(self.table)
        loss = alignment(nodes[users], nodes[items])
        loss = loss + (uniformity(nodes[users]) + uniformity(nodes[items])) / 2

        # The authors encode a second time for the contrastive term.
        main, twin = self.encode(self.table), self.encode(self.twin)
        for distinct in users.unique(), items.unique():
            loss = loss + 0.5 * info_nce(main[distinct], twin[distinct], temperature=0.2)

        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()
        self.twin = 0.9 * self.twin + 0.1 * self.table.detach()
        return loss.item()
