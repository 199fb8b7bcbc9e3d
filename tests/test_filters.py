from collections import Counter
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import twinrec
from twinrec import TwinrecError

SOME_ITEMS = st.none() | st.lists(st.integers(0, 125).map("i{}".format), max_size=60)


@given(
    users=st.lists(st.sampled_from(["u1", "u2", "nobody"]), min_size=1, unique=True),
    k=st.integers(1, 130),
    allow=SOME_ITEMS,
    deny=SOME_ITEMS,
    shelves=st.lists(st.sampled_from(["s0", "s1", "s4"])),
    price=st.integers(0, 70),
    cap=st.none() | st.integers(1, 4),
    keep_seen=st.booleans(),
)
def test_filters_apply_before_the_cut(
    shop, catalog, users, k, allow, deny, shelves, price, cap, keep_seen
):
    facts = {row[0]: row[2:] for row in catalog.rows()}
    expected = []
    for user in users:
        seen, counts, kept = (
            [] if keep_seen or user == "nobody" else shop.seen(user).to_list(),
            Counter(),
            [],
        )
        for item in shop.recommend(user, 120, keep_seen=True)["item_id"]:
            shelf, cost = facts[item]
            passes = (allow is None or item in allow) and item not in [*(deny or []), *seen]
            if passes and cost < price and shelf in (shelves or [shelf]):
                counts[shelf] += 1
                kept += [item] * (not cap or not shelf or counts[shelf] <= cap)
        expected += [(user, item, rank) for rank, item in enumerate(kept[:k], 1)]
    where = [*(f"shelf={shelf}" for shelf in shelves), f"price < {price}"]
    options = {"allow": allow, "deny": deny, "where": where, "keep_seen": keep_seen}
    lists = shop.recommend(users, k, cap=cap and {"shelf": cap}, **options)
    assert lists.select("user_id", "item_id", "rank").rows() == expected


def test_conditions_on_a_text_file(shop):
    columns = {
        "kind": ["Books", " toys", "", "books"],
        "added": ["2024-03-01T10:00", "2024-02-01", None, "2024-03-02"],
    }
    cells = pl.DataFrame(
        columns | {"price": ["9", "10.5", "", "100"], "cost": ["1,5", "2", "", ""]}
    )
    model = replace(shop, catalog=pl.concat([cells, cells.clear(116)]))

    def passing(where):
        return sorted(model.recommend("u0", candidates=model.items[:4], where=where)["item_id"])

    assert passing({"kind": "books"}) == passing("kind==books") == ["i0", "i3"]
    assert passing("kind!=books") == ["i1", "i2"]
    assert passing({"price": [9.0, "10.50"]}) == ["i0", "i1"]
    assert passing("price>=10") == ["i1", "i3"]
    assert passing("added<=2024-03-01") == ["i0", "i1"]
    for where, cause in [
        ("cost<2", "holds '1,5'"),
        ("size=1", "it has kind"),
        ("kind", "is like"),
        ("price=<5", "is like"),
        (pl.col("kind") == "a", "is like"),
        ("price<low", "neither"),
    ]:
        with pytest.raises(TwinrecError, match=cause):
            passing(where)


def test_candidates_are_all_ranked_seen_or_not(model):
    candidates = [model.seen("u1")[0], *(f"i{n}" for n in range(0, 120, 6))]
    whole = model.recommend("u1", 120, keep_seen=True).filter(pl.col("item_id").is_in(candidates))
    assert_frame_equal(
        model.recommend("u1", candidates=candidates).drop("rank"), whole.drop("rank")
    )


def test_similar_users_and_an_items_audience(model, cli):
    vectors = model.ranker.scorers[0]
    near = model.similar_users("u3", 20)
    assert {int(user[1:]) % 6 for user in near["user_id"]} == {3}
    assert "u3" not in near["user_id"]
    scores = vectors.users @ vectors.items[8]
    fresh = [
        user for user in model.users.gather(np.argsort(-scores)) if "i8" not in model.seen(user)
    ]
    assert model.audience("i8", 30)["user_id"].to_list() == fresh[:30]
    model.save("model")
    assert cli("audience", "model", "i8").out == model.audience("i8").write_csv()
    assert cli("similar", "model", "u3", "--users").out == model.similar_users("u3").write_csv()


def test_the_command_line_has_the_same_filters(shop, cli, write):
    shop.save("model")
    options = [
        "--where",
        "price<40",
        "--cap",
        "shelf=2",
        "--deny-file",
        write("\ufeffi7\r\ni13\r\n", "no.txt"),
    ]
    expected = shop.recommend(
        shop.users, where="price<40", cap={"shelf": 2}, deny=["i7", "i13", "i1"]
    )
    assert cli("recommend", "model", "--all", "--deny", "i1", *options).out == expected.write_csv()
    assert "Title " in cli("explain", "model", "u1", "i1", terminal=True).out


@pytest.fixture(scope="module")
def indexed():
    random = np.random.default_rng(0)
    rows = [
        (user, 100 * (user % 30) + item)
        for user in range(900)
        for item in random.integers(100, size=20)
    ]
    model = twinrec.fit(
        pl.DataFrame(rows, ["user", "item"], orient="row"), "twincl", epochs=6, dim=16
    )
    return model.with_index(0.9)


def test_an_index_has_the_recall_that_it_reports_and_exact_scores(indexed):
    indexed.save("model")
    model = twinrec.load("model")
    exact, near = (model.recommend(model.users, approximate=flag) for flag in (False, True))
    both = exact.join(near, ["user_id", "item_id"])
    assert 0.88 < model.index.recall < 1
    assert len(both) / len(exact) == pytest.approx(model.index.recall, abs=0.02)
    assert both["score"].to_numpy() == pytest.approx(both["score_right"].to_numpy(), abs=1e-5)
    assert near.join(
        pl.DataFrame({"user_id": 0, "item_id": model.seen(0)}), ["user_id", "item_id"]
    ).is_empty()


def test_an_index_falls_back_to_exact_search_when_candidates_run_out(indexed, model):
    options = {"users": [3, "nobody", 4], "allow": range(2000, 2020)}
    assert_frame_equal(indexed.recommend(**options, approximate=True), indexed.recommend(**options))
    with pytest.raises(TwinrecError, match="has no index"):
        model.recommend("u1", approximate=True)


@pytest.mark.parametrize("format", ["parquet", "npy"])
def test_exported_vectors_give_the_models_scores(model, cli, format):
    model.save("model")
    assert cli("export", "model", "--out", "out", "--format", format).status == 0
    tables = {}
    for side in "user", "item":
        if format == "npy":
            columns = np.load(f"out/{side}_ids.npy"), np.load(f"out/{side}_vectors.npy")
        else:
            columns = [each.to_numpy() for each in pl.read_parquet(f"out/{side}_vectors.parquet")]
        tables[side] = dict(zip(*columns, strict=True))
    for user, item, _, score in model.recommend(["u5", "u250"]).rows():
        assert tables["user"][user] @ tables["item"][item] == pytest.approx(score, abs=1e-5)
