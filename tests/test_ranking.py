import ir_measures
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from ir_measures import AP, RR, P, R, Success, nDCG

import twinrec
from twinrec import TwinrecError
from twinrec.ranking import topk
from twinrec.ranking.topk import EXCLUDED, ranking_threads, top_k


def rank(scores, k):
    def fill(rows, out):
        out[:] = scores[rows]

    return top_k(fill, np.arange(len(scores)), scores.shape[1], k)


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
)
def test_top_k_is_the_start_of_a_stable_sort(scores, k):
    assert list(zip(*rank(scores, k), strict=True)) == sort_everything(scores, k)


@pytest.mark.parametrize(("threads", "per_block"), [(1, 10**7), (2, 1), (7, 20_000)])
def test_blocks_and_threads_do_not_change_the_lists(monkeypatch, threads, per_block):
    scores = np.random.default_rng(0).integers(50, size=(201, 503)).astype(np.float32)
    monkeypatch.setattr(topk, "_SCORES_PER_BLOCK", per_block)
    with ranking_threads(threads):
        assert list(zip(*rank(scores, 7), strict=True)) == sort_everything(scores, 7)


def test_memory_does_not_grow_with_users_times_items():
    sizes = []

    def fill(rows, out):
        sizes.append(out.size)
        out[:] = np.arange(20_000)

    assert len(top_k(fill, np.arange(3000), 20_000, 5).items) == 15_000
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
