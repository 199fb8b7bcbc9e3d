import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats

from twinrec.experiments.sections import verdict
from twinrec.experiments.statistics import holm, standings
from twinrec.ranking.metrics import gini, novelty
from twinrec.recommender.marking import Marked
from twinrec.recommender.ranker import Ranker
from twinrec.recommender.scorers import Vectors


def test_intervals_and_corrected_p_values_match_scipy():
    random = np.random.default_rng(0)
    users = random.random(200)
    values = {
        name: users + random.normal(gain, 0.1, (1, 200))
        for name, gain in [("c", 0), ("a", 0.03), ("b", 0.02)]
    }
    a, b, c = standings(values)
    assert [each.label for each in (a, b, c)] == ["a", "b", "c"]
    assert a.mean + a.margin == pytest.approx(
        stats.ttest_1samp(values["a"][0], 0).confidence_interval().high
    )
    tests = [stats.ttest_rel(values["a"][0], values[name][0]) for name in "bc"]
    assert (a.p, b.p, c.p) == (
        None,
        pytest.approx(tests[0].pvalue),
        pytest.approx(2 * tests[1].pvalue),
    )
    assert b.gap - b.gap_margin == pytest.approx(tests[0].confidence_interval().low)


def test_holm_keeps_the_order_and_stops_at_one():
    assert holm(np.array([0.04, 0.01, 0.03, 0.9, 0.6])) == pytest.approx([0.12, 0.05, 0.12, 1, 1])


def test_equal_models_are_seldom_told_apart():
    random = np.random.default_rng(0)
    answers = [
        verdict(standings({name: random.random((1, 50)) for name in "abc"}), "recall@20")[0]
        for _ in range(300)
    ]
    assert sum("more than noise" in answer for answer in answers) <= 15


def test_a_gap_within_the_spread_of_seeds_is_not_clear():
    users = np.random.default_rng(0).normal(0.5, 0.01, (3, 500))
    steady = standings({"a": users + 0.01, "b": users[::-1]})
    shaky = standings({"a": users + 0.01, "b": users + np.array([[0.05], [0], [-0.05]])})
    assert "more than noise" in verdict(steady, "recall@20")[0]
    assert "spread between seeds" in verdict(shaky, "recall@20")[1]
    assert verdict(standings({"a": users, "b": users}), "recall@20")[0] == "a and b are level"


@given(st.lists(st.integers(0, 50), min_size=1, max_size=30).filter(any))
def test_gini_and_novelty_match_their_definitions(counts):
    shown = np.array(counts)
    assert gini(shown) == pytest.approx(np.abs(shown - shown[:, None]).mean() / 2 / shown.mean())
    shares = np.linspace(0.1, 1, len(shown))
    assert novelty(shown, shares) == pytest.approx(-np.log2(np.repeat(shares, shown)).mean())


@given(st.integers(0, 1000))
def test_groups_match_a_count_by_hand(seed):
    random = np.random.default_rng(seed)
    seen = random.random((40, 60)) < random.random(60) * 0.5
    relevant = (random.random((40, 60)) < 0.2) & ~seen
    users = np.flatnonzero(relevant.any(1))
    history = sparse.csr_array(seen.astype(np.float32))
    vectors = Vectors(*(random.normal(size=(n, 4)).astype(np.float32) for n in (40, 60)))
    lists = Ranker(history, (vectors,)).rank(users, 20)
    groups = Marked(lists, users, sparse.csr_array(relevant[users]), history).groups()

    found = np.zeros_like(seen)
    found[users[lists.rows], lists.items] = True
    found &= relevant
    for group in groups["activity"]:
        rows = [u for u in users if group["from"] <= seen[u].sum() <= group["to"]]
        assert group["recall"] == pytest.approx(np.mean(found[rows].sum(1) / relevant[rows].sum(1)))
    order = np.argsort(seen.sum(0), kind="stable")
    tenths = np.maximum(np.ceil(10 * (seen.sum(0)[order].cumsum() - 0.999) / seen.sum()), 1)
    for group in groups["popularity"]:
        items = order[tenths == group["group"]]
        wanted, got = relevant[:, items].sum(1), found[:, items].sum(1)
        assert group["recall"] == pytest.approx(np.mean(got[wanted > 0] / wanted[wanted > 0]))
    for kind in groups.values():
        assert sum(group["pairs"] for group in kind) == relevant.sum()
