"""The item-to-item presets, against dense matrices built from their papers' formulas."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import twinrec
from twinrec.recommender import neighbours
from twinrec.recommender.neighbours import Neighbours


@pytest.fixture
def ratings():
    random = np.random.default_rng(0)
    return (random.random((40, 24)) < 0.3) * random.choice([1.0, 3, 7], (40, 24))


def fitted(ratings, name, **settings):
    model = twinrec.fit(sparse.csr_array(ratings), name, weight_col="weight", **settings)
    assert model.items.to_list() == list(range(ratings.shape[1]))
    return model, model.ranker.history.toarray().astype(float)


def assert_scores(model, history, item_to_item):
    expected = history @ item_to_item / history.sum(1, keepdims=True) ** 0.5
    lists = model.recommend(model.users, 1000, keep_seen=True)
    assert lists["score"].to_numpy() == pytest.approx(
        expected[lists["user_id"], lists["item_id"]], abs=2e-4
    )
    audience = model.audience(5, 1000, keep_seen=True)
    assert audience["score"].to_numpy() == pytest.approx(expected[audience["user_id"], 5], abs=2e-4)
    parts = model.explain(3, 5).drop_nulls("item_id")
    terms = history[3] * item_to_item[:, 5] / history[3].sum() ** 0.5
    assert parts["contribution"].to_numpy() == pytest.approx(terms[parts["item_id"]], abs=2e-4)


def graph_parts(history, rank, exponent):
    degrees = history.sum(0)
    normalised = history / history.sum(1, keepdims=True) ** 0.5 / degrees**0.5
    basis = np.linalg.svd(normalised)[2][:rank].T
    return normalised.T @ normalised, basis @ basis.T, (degrees / degrees[:, None]) ** exponent


def test_itemknn_can_be_the_cosine(ratings):
    model, history = fitted(np.sign(ratings), "itemknn", source=0.5, user=0, target=0.5)
    columns = history / np.linalg.norm(history, axis=0)
    assert_scores(model, history, columns.T @ columns - np.eye(24))


def test_itemknn_keeps_each_items_strongest_neighbours(ratings):
    model, history = fitted(ratings, "itemknn", neighbours=5, source=0.7, user=1, target=0.2)
    degrees = history.sum(0)
    dense = history.T @ (history / history.sum(1, keepdims=True))
    dense *= degrees[:, None] ** -0.7 * degrees**-0.2 * (1 - np.eye(24))
    assert_scores(model, history, dense * (dense >= np.sort(dense)[:, [-5]]))


def test_gfcf(ratings):
    model, history = fitted(ratings, "gfcf", rank=4, iterations=40)
    linear, ideal, degrees = graph_parts(history, 4, 0.5)
    assert_scores(model, history, linear + 0.3 * ideal * degrees)


@pytest.mark.parametrize("flatness", [1.5, 10])
def test_chebycf(ratings, flatness):
    model, history = fitted(ratings, "chebycf", rank=4, iterations=40, flatness=flatness)
    linear, ideal, degrees = graph_parts(history, 4, 0.4)
    nodes = np.cos(np.pi * (np.arange(9) + 0.5) / 9)
    curve = np.polyfit(nodes, 0.5 - 0.5 * np.sign(nodes) * abs(nodes) ** flatness, 8)
    values, vectors = np.linalg.eigh(linear)
    smooth = vectors * np.polyval(curve, 1 - 2 * values) @ vectors.T
    assert_scores(model, history, (smooth + 0.2 * ideal) * degrees)


@given(st.integers(0, 10**6), st.integers(1, 12), st.integers(1, 200))
def test_blocks_of_any_size_find_the_same_neighbours(monkeypatch, seed, count, cells):
    history = sparse.random_array((15, 12), density=0.3, rng=seed, dtype=np.float32).tocsr()
    monkeypatch.setattr(neighbours, "_CELLS_AT_ONCE", cells)
    found = Neighbours.fit(history, count, 0, 0, 0, 1000)._matrix.toarray()
    dense = (history.T @ history).toarray() * (1 - np.eye(12))
    assert np.sort(found)[:, -count:] == pytest.approx(np.sort(dense)[:, -count:])
    assert ((found > 0).sum(1) <= count).all()
    assert found[found > 0] == pytest.approx(dense[found > 0])


@pytest.mark.parametrize(
    ("name", "settings"), [("itemknn", {}), ("gfcf", {"rank": 8}), ("chebycf", {"rank": 8})]
)
def test_memory_stays_far_below_items_by_items_even_with_a_user_of_every_item(name, settings):
    items = 40_000
    log = sparse.vstack(
        [sparse.random_array((60, items), density=1e-3, rng=0), np.ones((1, items))]
    )
    tracemalloc.start()
    twinrec.fit(log.tocsr(), name, **settings).recommend(0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * items**2 / 20


def test_itemknn_has_similar_items(planted):
    near = twinrec.fit(planted, "itemknn").similar("i7", 5)
    assert [int(item[1:]) % 6 for item in near["item_id"]] == [1] * 5
    assert "i7" not in near["item_id"]


@pytest.mark.parametrize("name", ["itemknn", "gfcf"])
def test_extending_and_forgetting_give_the_counts_of_a_new_fit(planted, name):
    settings = {"low_rank.weight": 0} if name == "gfcf" else {}
    news = planted.head(30).with_columns(user_id=planted["user_id"].head(30) + "new")
    changed = twinrec.fit(planted, name, **settings).extend(news, forget_users="u5")
    afresh = twinrec.fit(planted.vstack(news).remove(user_id="u5"), name, **settings)
    ours, theirs = (model.recommend("u11", 5)["score"].to_numpy() for model in (changed, afresh))
    assert ours == pytest.approx(theirs)


def test_long_histories_are_sampled_when_a_model_is_extended_too(planted):
    model = twinrec.fit(planted, "itemknn", history=3)
    whole = twinrec.fit(planted, "itemknn").ranker.scorers[0].weights.sum()
    model.save("model")
    for each in model, twinrec.load("model").extend(forget_users="u0"):
        assert 0 < each.ranker.scorers[0].weights.sum() < 0.2 * whole


def test_a_large_log_is_validated_on_a_sample_and_fitted_whole(planted, monkeypatch, cli):
    whole = twinrec.fit(planted, "itemknn")
    monkeypatch.setattr("twinrec.training.run._MOST_PAIRS_TO_REPORT", 900)
    planted.write_csv("log.csv")
    assert "25% of the users" in cli("train", "log.csv", "--model", "itemknn", "--out", "model").out
    model = twinrec.load("model")
    assert model.summary["validation"]["users"] < 100 < whole.summary["validation"]["users"]
    assert model.recommend(model.users).equals(whole.recommend(model.users))
