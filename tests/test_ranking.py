import ir_measures
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from ir_measures import AP, RR, P, R, Success, nDCG
from polars.testing import assert_frame_equal
from scipy import sparse

import twinrec
from twinrec import TwinrecError
from twinrec.ranking import topk
from twinrec.ranking.topk import EXCLUDED, Block, copying, ranking_threads, top_k
from twinrec.recommender import ranker
from twinrec.recommender.people import STRANGER
from twinrec.recommender.ranker import Ranker
from twinrec.recommender.scorers import Vectors


def rank(scores, k):
    return top_k(
        lambda rows: Block(copying(scores[rows])), np.arange(len(scores)), scores.shape[1], k
    )


def with_tiles(monkeypatch, queries, scores, held=10**7):
    monkeypatch.setattr(topk, "_QUERIES_AT_ONCE", queries)
    monkeypatch.setattr(topk, "_SCORES_PER_TILE", scores)
    monkeypatch.setattr(topk, "_ITEMS_PER_PLACE", 1)
    monkeypatch.setattr(topk, "_SCORES_AT_ONCE", held)


def sort_everything(scores, k):
    return [
        (row, place, item, line[item])
        for row, line in enumerate(scores)
        for place, item in enumerate(np.argsort(-line, kind="stable")[:k], 1)
        if line[item] != EXCLUDED
    ]


tied = st.sampled_from([EXCLUDED, -1, 0, 0.5]) | st.floats(-9, 9, width=32)


@given(
    arrays(np.float32, st.tuples(st.integers(1, 5), st.integers(1, 150)), elements=tied),
    st.integers(1, 12) | st.just(10**12),
    st.integers(1, 800),
    st.sampled_from([1, 10**7]),
)
def test_top_k_is_the_start_of_a_stable_sort(monkeypatch, scores, k, per_tile, held):
    with_tiles(monkeypatch, 3, per_tile, held)
    assert list(zip(*rank(scores, k), strict=True)) == sort_everything(scores, k)


@pytest.mark.parametrize(("threads", "queries", "tile"), [(1, 256, 10**7), (2, 1, 1), (7, 16, 999)])
def test_tiles_and_threads_do_not_change_the_lists(monkeypatch, threads, queries, tile):
    scores = np.random.default_rng(0).integers(50, size=(41, 503)).astype(np.float32)
    with_tiles(monkeypatch, queries, tile)
    with ranking_threads(threads):
        assert list(zip(*rank(scores, 7), strict=True)) == sort_everything(scores, 7)


@given(st.integers(0, 999), st.integers(1, 9), st.integers(1, 300), st.sampled_from([1, 10**7]))
def test_passing_over_short_vectors_changes_no_list(monkeypatch, seed, k, per_tile, held):
    """Whole numbers, so that scores are exact and vectors of different lengths tie."""
    random = np.random.default_rng(seed)
    users = random.integers(-1, 3, (20, 2)).astype(np.float32)
    items = (random.integers(-1, 3, (90, 2)) * random.geometric(0.5, (90, 1))).astype(np.float32)
    seen, denied = random.random((20, 90)) < 0.2, random.random(90) < random.random()
    model = Ranker(sparse.csr_array(seen, dtype=np.float32), (Vectors(users, items),))
    scores = np.vstack([np.where(seen, EXCLUDED, users @ items.T), seen.sum(axis=0)])
    scores[:, denied] = EXCLUDED

    with_tiles(monkeypatch, 8, per_tile, held)
    monkeypatch.setattr(ranker, "_WORTH_AN_ORDER", 1)
    lists = model.rank(np.append(np.arange(20), STRANGER), k, denied=denied)
    assert list(zip(*lists, strict=True)) == sort_everything(scores, k)


def test_a_long_tail_of_short_vectors_is_not_scored(monkeypatch):
    random, sizes = np.random.default_rng(0), []
    items = random.standard_normal((50_000, 8)) / random.permutation(np.arange(1, 50_001))[:, None]
    vectors = Vectors(random.standard_normal((256, 8), np.float32), items.astype(np.float32))
    matmul = np.matmul
    monkeypatch.setattr(np, "matmul", lambda *a, out: sizes.append(matmul(*a, out=out).size))
    Ranker(sparse.csr_array((256, 50_000), dtype=np.float32), (vectors,)).rank(np.arange(256), 10)
    assert 0 < sum(sizes) < 0.05 * 256 * 50_000


@pytest.mark.parametrize("name", ["auto", "itemknn", "gfcf", "popular"])
def test_every_scorer_gives_the_same_lists_in_tiles(monkeypatch, planted, name):
    model = twinrec.fit(planted, name, epochs=1)
    users = [*model.users[:40], "stranger"]
    whole = model.recommend(users, 5, deny=["i3"])
    with_tiles(monkeypatch, 16, 200)
    assert_frame_equal(model.recommend(users, 5, deny=["i3"]), whole, abs_tol=1e-4)


@pytest.mark.parametrize("whole_rows", [False, True])
def test_memory_does_not_grow_with_users_times_items(whole_rows):
    sizes, scores = [], np.arange(20_000, dtype=np.float32)

    def score(rows):
        def fill(items, out):
            sizes.append(len(rows) * len(scores) if whole_rows else out.size)
            out[:] = scores[items]

        return Block(fill)

    assert len(top_k(score, np.arange(600), 20_000, 5, whole_rows=whole_rows).items) == 3000
    assert max(sizes) <= 2_500_000


@pytest.mark.parametrize("k", [0, -1, 2.5, "3"])
def test_a_bad_k_is_refused(model, k):
    with pytest.raises(TwinrecError, match="k must be"):
        model.recommend("u0", k)


def test_metrics_match_trec_eval(model):
    random = np.random.default_rng(1)
    truth = {}
    for user in model.users:
        unseen = sorted({*model.items, "new1", "new2"} - set(model.seen(user)))
        truth[user] = dict.fromkeys(
            random.choice(unseen, random.integers(1, 30), False).tolist(), 1
        )
    test = pl.DataFrame([(u, i) for u in truth for i in truth[u]], ["user", "item"], orient="row")
    ours = model.evaluate(test)

    for k in 10, 20, 50:
        lists = model.recommend(model.users, k)
        run = {user: {} for user in truth}
        for user, item, place, _ in lists.iter_rows():
            run[user][item] = -place
        measures = {"recall": R @ k, "ndcg": nDCG @ k, "precision": P @ k, "map": AP @ k}
        measures |= {"mrr": RR, "hit_rate": Success @ k}
        theirs = ir_measures.pytrec_eval.calc_aggregate(measures.values(), truth, run)
        for name, measure in measures.items():
            assert ours[f"{name}@{k}"] == pytest.approx(theirs[measure]), name
        assert ours[f"coverage@{k}"] == lists["item_id"].n_unique() / 120


def test_the_policy_for_ids_and_pairs_of_a_test_log(write):
    model = twinrec.fit(write("user,item\na,x\nb,x\nb,y\nc,x\nc,y\nc,z\n"), "popular")
    test = write("user,item\na,y\na,y\na,x\na,new\nstranger,y\nstranger,z\nb,x\n", "test.csv")
    metrics = model.evaluate(test, k=[1, 50])
    assert (metrics["users"], metrics["pairs"], metrics["seen_pairs"]) == (1, 2, 2)
    assert (metrics["unknown_users"], metrics["unknown_items"]) == (1, 1)
    assert (metrics["recall@1"], metrics["recall@50"]) == (0.5, 0.5)
    assert metrics["precision@50"] == 1 / 50  # The list has two items, and no padding to hit.


def test_a_user_with_nothing_left_to_list_scores_zero(write):
    model = twinrec.fit(write("user,item\na,x\n"), "popular")
    assert model.evaluate(write("user,item\na,new\n", "test.csv"))["recall@20"] == 0


def test_evaluating_on_the_training_log_is_refused(model, planted):
    with pytest.raises(TwinrecError, match="3,600 were trained on"):
        model.evaluate(planted)
