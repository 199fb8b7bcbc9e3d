"""Each formula against a naive version, in value and in gradient."""

import numpy as np
import pytest
import textbook
import textbook_models
import torch
from scipy import sparse
from torch.nn.functional import logsigmoid, normalize
from torch.testing import assert_close

from twinrec import preset
from twinrec.nn import (
    BPR,
    L2,
    AlignUniform,
    Batch,
    Contrast,
    Debiased,
    Encoder,
    LightGCN,
    Main,
    Network,
    Prototypes,
    Softmax,
    Structure,
    SymmetricContrast,
    Table,
    Twin,
    pairwise_logsumexp,
)
from twinrec.nn.clusters import k_means
from twinrec.nn.draws import Draws
from twinrec.nn.graph import Graph, by_degree
from twinrec.recipes.settings import with_settings
from twinrec.training.hardware import Hardware
from twinrec.training.loop import Trainer

CPU = torch.device("cpu")
USERS, ITEMS = 30, 20


def assert_same_function(ours, naive, inputs, **tolerance):
    assert_close(ours, naive, **tolerance)
    direction = torch.randn_like(ours)
    gradients = (torch.autograd.grad(each, inputs, direction) for each in (ours, naive))
    assert_close(*gradients, **tolerance)


@pytest.mark.parametrize(("first", "last"), [(0, 1), (1, 1), (0, 3), (1, 3), (2, 4), (3, 3)])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-5), (torch.bfloat16, 2e-2)])
def test_propagation(matrix, first, last, weighted, dtype, error):
    if weighted:
        matrix.data = np.random.default_rng(1).uniform(0.1, 5, matrix.nnz).astype(np.float32)
    matrix.resize(USERS + 1, ITEMS + 1)  # Two isolated nodes.
    table = torch.randn(USERS + ITEMS + 2, 8, requires_grad=True)
    ours = Graph(matrix, CPU, dtype).propagate(table, first, last)
    naive = textbook.lightgcn(textbook.normalised_adjacency(matrix), table, first, last)
    assert_same_function(ours, naive, [table], atol=error, rtol=error)


def test_half_precision_sums_a_hub_without_overflow_or_lost_terms():
    hub = sparse.csr_array(np.ones((200_000, 1), np.float32))
    output = Graph(hub, CPU, torch.bfloat16).propagate(torch.full((200_001, 8), 1000.0))
    assert output[-1, 0].item() == pytest.approx(1000 * 200_000**0.5, rel=0.02)


def test_ordering_by_degree_keeps_every_edge(matrix):
    ordered, nodes = by_degree(matrix)
    assert ordered.has_sorted_indices
    assert (ordered[nodes[:USERS]][:, nodes[USERS:] - USERS] != matrix).nnz == 0


@pytest.mark.parametrize("scale", [4, 20, 100, 1000])
@pytest.mark.parametrize("weighted", [False, True])
def test_pairwise_logsumexp(scale, weighted):
    torch.manual_seed(0)
    queries, keys = (normalize(torch.randn(3, 9, 5), dim=2).requires_grad_() for _ in "qk")
    weights = torch.rand(3, 9) * (torch.arange(9) % 4 > 0) if weighted else None
    logits = scale * queries.double() @ keys.double().mT
    if weighted:
        logits = logits + weights.log()[:, None]
    naive = logits.masked_fill(torch.eye(9, dtype=bool), -torch.inf).logsumexp(2).float()
    ours = pairwise_logsumexp(queries, keys, scale, weights)
    assert_same_function(ours, naive, [queries, keys], atol=scale * 2e-4, rtol=1e-4)


def objective_on(matrix, objective, table, users, items, negatives=None, stands_for=None):
    """The loss of some blocks, and its gradient at the table of a model with no layers."""
    network = Network(LightGCN(layers=0), Graph(matrix, CPU, torch.float32), table)
    size = stands_for or users.shape[1]
    batch = Batch(network, users, items, lambda *_: negatives, size)
    loss = objective(batch)
    loss.backward()
    gradient = torch.zeros_like(table)
    for _, nodes, rows in batch.gradients():
        gradient.index_add_(0, nodes, rows)
    return loss, gradient


class Shifted(Table):
    """A second view that has a gradient."""

    def __call__(self, network):
        return network.table + 1


def naive_bpr(table, users, items, negatives):
    gaps = (table[users] * table[items]).sum(1) - (table[users] * table[negatives]).sum(1)
    return -logsigmoid(gaps).mean()


def naive_align_uniform(table, users, items, _):
    spread = textbook.uniformity(table[users]) + textbook.uniformity(table[items])
    return textbook.alignment(table[users], table[items]) + 1.7 * spread / 2


def naive_contrast(table, users, items, _):
    distinct = users.unique(), items.unique()
    return sum(textbook.info_nce(table[ids], table[ids] + 1, 0.3) for ids in distinct)


def naive_structure(table, users, items, _):
    terms = [
        textbook_models.summed_nce(table[ids] + 1, table[ids], everyone, 0.3)
        for ids, everyone in [(users, table[:USERS]), (items, table[USERS:])]
    ]
    return terms[0] + 1.5 * terms[1]


@pytest.mark.parametrize(
    ("objective", "naive"),
    [
        (BPR(), naive_bpr),
        (L2(), lambda t, *sides: sum(t[side].pow(2).sum() for side in sides) / 2 / 25),
        (L2(negatives=False), lambda t, u, i, _: (t[u].pow(2).sum() + t[i].pow(2).sum()) / 2 / 25),
        (AlignUniform(uniformity=1.7), naive_align_uniform),
        (Contrast(Main(), Shifted(), temperature=0.3), naive_contrast),
        (
            Contrast(Main(), Shifted(), nodes="items"),
            lambda t, _, i, __: textbook.info_nce(t[i.unique()], t[i.unique()] + 1, 0.2),
        ),
        (
            SymmetricContrast(Main(), Shifted(), temperature=0.8, nodes="users"),
            lambda t, u, *_: textbook_models.gcl(t[u.unique()], t[u.unique()] + 1),
        ),
        (Softmax(0.3), lambda t, u, i, _: textbook.info_nce(t[u], t[i], 0.3)),
        *(
            (
                Debiased(0.2, prior),
                lambda t, u, i, _, p=prior: textbook_models.dcl(t[u], t[i], 0.2, p),
            )
            for prior in (0, 0.01, 0.6)  # At 0.6, some rows reach the floor.
        ),
        (Structure(Shifted(), 0.3), naive_structure),
    ],
)
def test_objective_is_the_mean_over_blocks_of_its_equation(matrix, objective, naive):
    table = torch.randn(USERS + ITEMS, 6, requires_grad=True)
    users = torch.randint(USERS, (3, 25))
    items, negatives = torch.randint(USERS, USERS + ITEMS, (2, 3, 25))
    loss, gradient = objective_on(matrix, objective, table, users, items, negatives)
    expected = sum(naive(table, *block) for block in zip(users, items, negatives, strict=True)) / 3
    assert_close(loss, expected)
    assert_close(gradient, torch.autograd.grad(expected, table)[0])


def test_prototypes_contrast_a_node_with_its_centroid(matrix):
    """Three tight clusters a side, so that a centroid is known to be its cluster's mean."""
    groups = torch.cat([torch.arange(USERS) % 3, 3 + torch.arange(ITEMS) % 3])
    table = (torch.eye(6)[groups] + 0.05 * torch.randn(USERS + ITEMS, 6)).requires_grad_()
    users, items = torch.randint(USERS, (1, 25)), torch.randint(USERS, USERS + ITEMS, (1, 25))
    means = torch.stack([table.detach()[groups == group].mean(0) for group in range(6)])
    expected = sum(
        textbook_models.summed_nce(table[ids], means[groups[ids]], centroids, 0.5)
        for ids, centroids in [(users[0], means[:3]), (items[0], means[3:])]
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Draws, "order", lambda _, count: torch.arange(count))
        loss, gradient = objective_on(matrix, Prototypes(3, 0.5, 0), table, users, items)
    assert_close((loss, gradient), (expected, torch.autograd.grad(expected, table)[0]))


def test_k_means_ends_with_each_point_at_its_nearest_centroid():
    torch.manual_seed(0)
    points = torch.randn(40, 2) * torch.rand(40, 1) * 5
    centroids, clusters = k_means(points, 4, Draws(CPU, 0), torch.float32)
    assert torch.equal(torch.cdist(points, centroids).argmin(1), clusters)
    assert_close(centroids, torch.stack([points[clusters == each].mean(0) for each in range(4)]))


@pytest.mark.parametrize("drop", [0, 0.2, 0.999, 1])
def test_masks_drop_their_share_and_follow_their_seeds(drop):
    first, again, other = (Draws(CPU, seed).keep([999, 101], drop) for seed in (1, 1, 2))
    assert first.float().mean().item() == pytest.approx(1 - drop, abs=0.005 * (0 < drop < 1))
    assert torch.equal(first, again)
    assert torch.equal(first, other) == (drop in (0, 1))


@pytest.mark.parametrize("weighted", [False, True])
def test_a_graph_with_dropped_edges_is_the_graph_of_the_rest(matrix, weighted):
    matrix.data += weighted * np.random.default_rng(1).random(matrix.nnz, np.float32)
    keep, table = Draws(CPU, 0).keep([matrix.nnz], 0.7), torch.randn(USERS + ITEMS, 4)
    ours = Graph(matrix, CPU, torch.float32).keeping_edges(keep).propagate(table, 0, 3)
    matrix.data *= keep.numpy()
    matrix.eliminate_zeros()
    assert_close(ours, textbook.lightgcn(textbook.normalised_adjacency(matrix), table, 0, 3))


def test_a_batch_repeated_twice_has_the_same_bpr(matrix):
    table = torch.randn(USERS + ITEMS, 6, requires_grad=True)
    sides = torch.randint(USERS, (1, 9)), *torch.randint(USERS, USERS + ITEMS, (2, 1, 9))
    twice = [side.repeat(1, 2) for side in sides]
    assert_close(
        objective_on(matrix, BPR(), table, *sides), objective_on(matrix, BPR(), table, *twice)
    )


@pytest.mark.parametrize(
    ("sampled", "whole"),
    [
        (Contrast(Main(), Main(), temperature=0.3), None),
        (SymmetricContrast(Main(), Main(), temperature=0.3), None),
        (Softmax(0.3), None),
        (Debiased(0.3), None),
        (Structure(Main(), 0.3, sampled=True), Structure(Main(), 0.3)),
    ],
)
def test_small_blocks_estimate_the_loss_of_a_whole_batch(sampled, whole):
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    ends = (1500 * random.random((2, 30_000)) ** 2).astype(int)
    matrix = sparse.csr_array((np.ones(30_000, np.float32), ends), (1500, 1500)).sign()
    pairs = torch.as_tensor(np.stack(matrix.nonzero()) + np.array([[0], [1500]]))
    users, items = pairs[:, torch.randint(matrix.nnz, (8 * 1024,))]
    table = torch.randn(3000, 32, requires_grad=True)

    def loss(objective, size, stands_for):
        blocks = users.view(-1, size), items.view(-1, size)
        return objective_on(matrix, objective, table, *blocks, stands_for=stands_for)[0].item()

    expected = loss(whole or sampled, 1024, 1024)
    assert loss(sampled, 128, 1024) == pytest.approx(expected, rel=0.01)
    assert loss(sampled, 128, 128) < 0.8 * expected


@pytest.mark.parametrize("batch_size", [64, 37])
def test_ten_tuned_steps_end_at_the_textbook_table(matrix, batch_size):
    recipe = with_settings(preset("twincl", "paper"), {"batch_size": batch_size, "dim": 16})
    trainer = Trainer(recipe, matrix, Hardware(CPU))
    start = trainer.network.table.detach().clone()
    oracle = textbook.TwinCL(by_degree(matrix)[0], start)
    epochs = [trainer.sampler.pairs(trainer.sampler.epoch()) for _ in range(4)]
    batches = [pairs for epoch in epochs for pairs in epoch.split(batch_size)]
    for pairs in batches[:10]:
        assert trainer.step(pairs).item() == pytest.approx(oracle.step(*pairs.long().T), abs=1e-5)
    assert (oracle.table - start).abs().mean() > 3e-3
    assert_close(trainer.network.table, oracle.table, atol=2e-6, rtol=0)
    delivered = trainer.vectors()
    expected = oracle.encode(oracle.table)[trainer.nodes].detach().numpy()
    np.testing.assert_allclose(np.vstack([delivered.users, delivered.items]), expected, atol=2e-6)


def test_the_paper_schedule_starts_from_xavier_uniform():
    wide = sparse.csr_array(np.ones((2000, 100), np.float32))
    table = Trainer(preset("twincl", "paper"), wide, Hardware(CPU)).network.table
    for side in table.detach().split([2000, 100]):
        assert side.abs().max().item() == pytest.approx((6 / (len(side) + 64)) ** 0.5, rel=0.01)


def test_the_twin_of_a_nonlinear_encoder_averages_the_table(matrix):
    class Squashed(Encoder):
        def __call__(self, network):
            return network.graph.propagate(network.table).tanh()

    graph, (first, second) = Graph(matrix, CPU, torch.float32), torch.randn(2, USERS + ITEMS, 4)
    network = Network(Squashed(), graph, first)
    network.vectors(Twin(0.8))
    network.end_step()
    network.table = second
    assert_close(network.vectors(Twin(0.8)), graph.propagate(0.8 * first + 0.2 * second).tanh())
