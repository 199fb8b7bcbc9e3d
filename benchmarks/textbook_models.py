"""Every other preset as its paper states it: COO products and autograd.

Each is the baseline of its preset's speed, and the tests' oracle for its loss and gradient.
"""

import math
import random

import torch
from scipy import sparse
from textbook import alignment, info_nce, lightgcn, normalised_adjacency, uniformity
from torch.nn.functional import cosine_similarity, leaky_relu, logsigmoid, normalize, relu


class Model:
    """A preset's parameters. `keep`, `uniform` and `fraction` are all of its randomness."""

    def __init__(self, name, matrix, table):
        self.name, self.matrix, self.n_users = name, matrix, matrix.shape[0]
        self.adjacency = normalised_adjacency(matrix)
        self.table = table.detach().clone().requires_grad_()
        self.twin = table.detach().clone()
        self.weights, self.kept = {}, {}
        self.optimiser = None

    def keep(self, shape, drop):
        return (torch.rand(shape) >= drop).float()

    def uniform(self, shape):
        return torch.rand(shape)

    def fraction(self):
        return random.random()

    def once(self, key, make):
        if key not in self.kept:
            self.kept[key] = make()
        return self.kept[key]

    def w(self, name, *shape):
        if name not in self.weights:
            self.weights[name] = (torch.randn(shape) / math.sqrt(shape[0])).requires_grad_()
        return self.weights[name]

    def times(self, rows, name):
        return rows @ self.w(name, rows.shape[1], self.table.shape[1])

    def dropout(self, rows):
        return rows * self.keep(rows.shape, 0.2) / 0.8

    def without(self, drop, nodes=False):
        cells = self.matrix.tocoo()
        if nodes:
            alive = self.keep([sum(cells.shape)], drop).numpy() > 0
            keep = alive[cells.row] & alive[cells.col + self.n_users]
        else:
            keep = self.keep([cells.nnz], drop).numpy() > 0
        kept = cells.data[keep], (cells.row[keep], cells.col[keep])
        return normalised_adjacency(sparse.coo_array(kept, cells.shape))

    def draw_negatives(self, users):
        seen = self.once("seen", lambda: [set(row) for row in self.matrix.tolil().rows])
        negatives = []
        for user in users.tolist():
            while (item := random.randrange(self.matrix.shape[1])) in seen[user]:
                pass
            negatives.append(self.n_users + item)
        return torch.tensor(negatives)

    def loss(self, users, items):
        name = self.name.removesuffix("++")
        if name != self.name:
            return gcl_and_dcl(self, name, users, items)
        if name in OTHERS:
            return OTHERS[name](self, users, items)
        return bpr(self, ENCODERS[name](self, self.adjacency), users, items)

    def step(self, users, items):
        loss = self.loss(users, items)
        self.optimiser = self.optimiser or torch.optim.Adam([self.table, *self.weights.values()])
        loss.backward()
        self.optimiser.step()
        self.optimiser.zero_grad()
        if momentum := {"twincl-bpr": 0.9, "buir": 0.995}.get(self.name):
            self.twin = momentum * self.twin + (1 - momentum) * self.table.detach()


def two_layers(model, layer):
    outputs = [model.table]
    for number in 1, 2:
        outputs.append(model.dropout(layer(outputs[-1], f"layer{number}")))
    return outputs


def dropout_lightgcn(model, graph):
    return two_layers(model, lambda rows, _: graph @ rows)


def with_self_loops(graph):
    nodes = torch.arange(graph.shape[0])
    rows, columns = ends = torch.cat([graph.coalesce().indices(), nodes.expand(2, -1)], dim=1)
    degrees = torch.bincount(rows)
    values = (degrees[rows] * degrees[columns]).rsqrt()
    return torch.sparse_coo_tensor(ends, values, graph.shape, check_invariants=False).coalesce()


def gcn(model, graph):
    is_whole = graph is model.adjacency
    looped = (
        model.once("loops", lambda: with_self_loops(graph)) if is_whole else with_self_loops(graph)
    )
    hidden = model.dropout(relu(model.times(looped @ model.table, "layer1.w")))
    return model.dropout(model.times(looped @ hidden, "layer2.w"))


def gcmc(model, graph):
    return model.dropout(model.times(relu(graph @ model.times(model.table, "w2")), "w1"))


def pinsage(model, graph):
    def layer(rows, name):
        both = torch.cat([rows, graph @ model.times(rows, f"{name}.w2")], dim=1)
        return normalize(leaky_relu(model.times(both, f"{name}.w1"), 0.7))

    return model.times(leaky_relu(model.times(two_layers(model, layer)[-1], "w4"), 0.7), "w3")


def ngcf(model, graph):
    def layer(rows, name):
        messages = graph @ rows
        sums = model.times(rows, f"{name}.w1") + model.times(messages, f"{name}.w1")
        return leaky_relu(sums + model.times(messages * rows, f"{name}.w2"), 0.2)

    return torch.cat(two_layers(model, layer), dim=1)


def dmf(model, graph):
    hidden = relu(model.once("plain", graph.sign) @ model.table)
    width, towers = hidden.shape[1], []
    for name, rows in ("users", hidden[: model.n_users]), ("items", hidden[model.n_users :]):
        towers.append(rows @ model.w(name, width, width // 2) + model.w(f"{name}.bias", width // 2))
    return torch.cat(towers)


ENCODERS = {
    "mf": lambda model, graph: model.table,
    "dmf": dmf,
    "gcn": gcn,
    "gcmc": gcmc,
    "pinsage": pinsage,
    "ngcf": ngcf,
    "lrgccf": lambda model, graph: torch.cat(two_layers(model, lambda e, _: e + graph @ e), dim=1),
    "lightgcn": lambda model, graph: sum(dropout_lightgcn(model, graph)) / 3,
    "lightgcn-single": lambda model, graph: dropout_lightgcn(model, graph)[-1],
}


def l2(model, *sides):
    return 1e-4 * sum(model.table[side].pow(2).sum() for side in sides) / 2 / len(sides[0])


def bpr(model, nodes, users, items):
    negatives = model.draw_negatives(users)
    gaps = (nodes[users] * nodes[items]).sum(1) - (nodes[users] * nodes[negatives]).sum(1)
    return -logsigmoid(gaps).mean() + l2(model, users, items, negatives)


def align_uniform(model, nodes, users, items, gamma=1):
    spread = (uniformity(nodes[users]) + uniformity(nodes[items])) / 2
    return alignment(nodes[users], nodes[items]) + gamma * spread + l2(model, users, items)


def contrast(first, second, users, items, temperature=0.2):
    return sum(
        info_nce(first[ids], second[ids], temperature) for ids in map(torch.unique, (users, items))
    )


def exp_cosines(left, right, temperature):
    return (normalize(left) @ normalize(right).T / temperature).exp()


def gcl(first, second, temperature=0.8):
    total = 0
    for own, other in (first, second), (second, first):
        within, across = (exp_cosines(own, each, temperature) for each in (own, other))
        total = total - (across.diag() / (within.sum(1) - within.diag() + across.sum(1))).log()
    return total.mean()


def dcl(users, items, temperature=0.1, prior=1e-3):
    within, across = (exp_cosines(users, each, temperature) for each in (users, items))
    count = 2 * len(users) - 2
    mean = ((within + across) * (1 - torch.eye(len(users)))).sum(1) / count
    g = ((mean - prior * across.diag()) / (1 - prior)).clamp_min(math.exp(-1 / temperature))
    return -(across.diag() / (across.diag() + count * g)).log().mean()


def gcl_and_dcl(model, name, users, items, beta=0.1):
    nodes = ENCODERS[name](model, model.adjacency)
    encoder = ENCODERS["lightgcn" if name in ("mf", "dmf") else name]
    views = [encoder(model, model.without(0.3))[users.unique()] for _ in range(2)]
    return (
        beta * gcl(*views) + (1 - beta) * dcl(nodes[users], nodes[items]) + l2(model, users, items)
    )


def plain(model, first_layer=0, layers=3):
    return lightgcn(model.adjacency, model.table, first_layer, layers)


def noisy_layers(model, size):
    outputs = [model.table]
    for _ in range(3):
        rows = model.adjacency @ outputs[-1]
        outputs.append(rows + size * rows.sign() * normalize(model.uniform(rows.shape)))
    return outputs[1:]


def sgl(main_loss, nodes=False, walk=False):
    def view(model, number):
        def draw():
            return [model.without(0.1, nodes) for _ in range(3 if walk else 1)]

        graphs, outputs = model.once(number, draw), [model.table]
        for layer in range(3):
            outputs.append(graphs[layer if walk else 0] @ outputs[-1])
        return torch.stack(outputs, dim=1).mean(dim=1)

    def loss(model, users, items):
        main = main_loss(model, plain(model), users, items)
        return main + 0.1 * contrast(view(model, 1), view(model, 2), users, items)

    return loss


def simgcl(main_loss):
    def loss(model, users, items):
        main = main_loss(model, plain(model, 1), users, items)
        views = [sum(noisy_layers(model, 0.1)) / 3 for _ in range(2)]
        return main + 0.5 * contrast(*views, users, items)

    return loss


def xsimgcl(model, users, items):
    layers = noisy_layers(model, 0.2)
    nodes = sum(layers) / 3
    return bpr(model, nodes, users, items) + 0.2 * contrast(nodes, layers[0], users, items, 0.15)


def twincl_bpr(model, users, items):
    nodes, twin = plain(model, 1), lightgcn(model.adjacency, model.twin, 1, 3)
    return bpr(model, nodes, users, items) + 0.5 * contrast(nodes, twin, users, items)


def softmax(model, users, items):
    nodes = plain(model, layers=1)
    return info_nce(nodes[users], nodes[items], 0.14) + l2(model, users, items)


def summed_nce(anchors, targets, keys, temperature=0.05):
    own = (cosine_similarity(anchors, targets) / temperature).exp()
    return -(own / exp_cosines(anchors, keys, temperature).sum(1)).log().sum()


def ncl(model, users, items):
    """Before epoch 20, when it has no prototypes."""
    layers = [model.table]
    for _ in range(3):
        layers.append(model.adjacency @ layers[-1])
    table, cut = model.table, model.n_users
    structure = summed_nce(layers[2][users], table[users], table[:cut])
    structure = structure + 1.5 * summed_nce(layers[2][items], table[items], table[cut:])
    return bpr(model, torch.stack(layers, dim=1).mean(dim=1), users, items) + 1e-6 * structure


def buir(model, users, items):
    online, target = (
        lightgcn(model.without(0.2 * model.fraction()), table, 0, 2)
        for table in (model.table, model.twin)
    )
    total = 4
    for own, partner in (users, items), (items, users):
        predicted = model.times(online[own], "predictor") + model.w(
            "predictor.bias", online.shape[1]
        )
        total = total - 2 * cosine_similarity(predicted, target[partner]).mean()
    return total + l2(model, users, items)


OTHERS = {
    "lightgcn": lambda model, users, items: bpr(model, plain(model), users, items),
    "directau": lambda model, users, items: align_uniform(model, plain(model), users, items, 2),
    "twincl-bpr": twincl_bpr,
    "buir": buir,
    "ncl": ncl,
    "sgl": sgl(bpr),
    "sgl-nd": sgl(bpr, nodes=True),
    "sgl-rw": sgl(bpr, walk=True),
    "sgl-au": sgl(align_uniform),
    "simgcl": simgcl(bpr),
    "simgcl-au": simgcl(align_uniform),
    "xsimgcl": xsimgcl,
    "softmax": softmax,
}
