from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import twinrec
from twinrec import TwinrecError
from twinrec.recipes.presets import PRESETS
from twinrec.recommender.neighbours import Neighbours


def events(*rows, columns=("user_id", "item_id")):
    return pl.DataFrame(list(rows), list(columns), orient="row")


# A new item of cluster 2, a new user of cluster 3, and a new pair of old ids.
NEWS = events(
    *((f"u{n}", "i122") for n in (2, 8, 14)), ("u303", "i3"), ("u303", "i9"), ("u0", "i1")
)


def clusters(ids):
    return {int(each[1:]) % 6 for each in ids}


def test_new_items_and_users_are_placed_at_once_by_the_sum(model):
    new, old = model.extend(NEWS), model.ranker.scorers[0]
    assert new.items.to_list() == [*model.items, "i122"]
    assert new.users.to_list() == [*model.users, "u303"]
    vectors = new.ranker.scorers[0]
    assert np.array_equal(vectors.items[:120], old.items)
    assert vectors.items[120] == pytest.approx(
        old.user_messages[[2, 8, 14]].sum(0) / 3**0.5, abs=1e-6
    )
    assert clusters(new.similar("i122")["item_id"]) == {2}
    assert clusters(new.recommend(history=["i122"])["item_id"]) == {2}
    for user, fresh in ("u303", ["i3", "i9"]), ("u0", ["i1"]), ("u1", []):
        expected = model.recommend(user, history=fresh)
        assert_frame_equal(new.recommend(user, deny="i122"), expected)
    assert new.explain("u2", "i8")["kind"].unique().to_list() == ["history"]
    assert len(model.users) == 300


def test_training_on_keeps_the_ids_and_the_space(model, cli):
    model.save("model")
    NEWS.write_csv("new.csv")
    outcome = cli("update", "model", "new.csv", "--out", "model")
    assert "New pairs: 6; users: 1; items: 1. Epochs trained: 1." in outcome.err
    new = twinrec.load("model")
    assert new.items.to_list() == [*model.items, "i122"]
    before, after = model.ranker.scorers[0].unit_items, new.ranker.scorers[0].unit_items
    assert 0.95 < (before * after[:120]).sum(1).min() < 1
    assert clusters(new.recommend("u303", 5)["item_id"]) == {3}
    assert clusters(new.similar("i122", 5)["item_id"]) == {2}
    assert (new.recipe, new.data["pairs"]) == (model.recipe, 3606)
    assert twinrec.update(new, events(("u1", "i2"))).data["pairs"] == 3607


@pytest.mark.parametrize(("name", "epochs"), [("twincl", 0.6), ("mf", 1)])
def test_few_news_take_part_of_an_epoch_unless_only_drawn_pairs_count(planted, name, epochs):
    model = twinrec.fit(planted, name, epochs=6, dim=16, block_size=32, step_size=128)
    new = twinrec.update(model, NEWS)
    assert new.summary["update"]["epochs"] == epochs
    assert twinrec.update(model, NEWS, epochs=1).summary["update"]["epochs"] == 1
    if name == "twincl":
        assert clusters(new.recommend("u303", 2)["item_id"]) == {3}
        assert clusters(new.similar("i122", 5)["item_id"]) == {2}


def test_an_update_that_trains_finds_the_neighbours_once(shop, monkeypatch):
    calls, fit = [], Neighbours.fit
    monkeypatch.setattr(Neighbours, "fit", lambda *given: calls.append(1) or fit(*given))
    assert len(twinrec.update(shop, NEWS).ranker.scorers) == len(shop.ranker.scorers)
    assert len(calls) == 1


@pytest.mark.parametrize("name", PRESETS)
def test_every_preset_updates(planted, name):
    twinrec.fit(planted, name, epochs=1, dim=8, out="model")
    new = twinrec.update("model", NEWS, forget_users="u5")
    lists = new.recommend(new.users, 200)
    assert len(lists) == 300 * 121 - (3606 - 12)
    assert lists["score"].is_finite().all()


@pytest.mark.parametrize("options", [{"weight_col": "plays"}, {"half_life": "2d"}, {}], ids=str)
def test_weights_are_those_of_one_log_with_both_parts(options):
    columns = "user_id", "item_id", "plays", "time"
    first = events(
        ("a", "x", 3, "2024-01-01"),
        ("a", "y", 1, "2024-01-03"),
        ("b", "x", 2, "2024-01-02"),
        columns=columns,
    )
    later = events(("a", "x", 4, "2024-01-06"), ("c", "z", 9, "2024-01-07"), columns=columns)
    new = twinrec.fit(first, "popular", **options).extend(later)
    whole = twinrec.read(pl.concat([first, later]), **options)
    assert new.ranker.history.toarray() == pytest.approx(whole.matrix.toarray())
    assert new.data["time_span"] == whole.describe()["time_span"]


def test_ids_become_text_only_if_they_must():
    model = twinrec.fit(events((1, 5), (2, 6)), epochs=1)
    new = model.extend(events(("3", "007")))
    assert (new.users.to_list(), new.items.to_list()) == ([1, 2, 3], ["5", "6", "007"])
    assert new.recommend(3)["score"].is_finite().all()


def test_an_item_with_no_events_is_placed_by_its_columns_and_marked(shop):
    rows = events(
        ("fresh", "New", "S4"),
        ("odd", "Odd", "nowhere"),
        ("i1", "Renamed", "s1"),
        columns=("item_id", "title", "shelf"),
    )
    shop.extend(items=rows).save("model")
    new = twinrec.load("model")
    assert (new.summary["update"]["placed_items"], new.summary["update"]["unplaced_items"]) == (
        1,
        1,
    )
    assert new.titles(["fresh", "i1", "i2"]).to_list() == ["New", "Renamed", "Title 2"]
    assert new.catalog["price"][1] == 0.5
    for model in new, twinrec.update(new, NEWS):
        assert clusters(model.similar("fresh", 5)["item_id"]) == {4}
        lists = model.recommend("u4", 20)
        assert lists.filter(source="columns")["item_id"].to_list() == ["fresh"]
    bought = new.extend(events(("u1", "fresh"), ("u7", "fresh")))
    assert clusters(bought.similar("fresh", 5)["item_id"]) == {1}
    assert "source" not in bought.recommend("u4")


def test_a_forgotten_user_is_in_no_file_of_the_folder(planted, cli, write):
    secret = events(("Secret Person", "i1"), ("Secret Person", "Only Theirs"))
    model = twinrec.fit(pl.concat([planted, secret]), "twincl", epochs=2, dim=8, out="model")
    twinrec.report("model", users=301)
    write("old state", "model/twinrec-store/checkpoint.safetensors")
    write("mine", "model/notes.html")
    vectors = model.ranker.scorers[0]
    traces = [
        rows[300].tobytes()
        for rows in (vectors.users, vectors.user_messages, model.learnt["table"])
    ]

    assert cli("update", "model", "--out", "model", "--forget-user", "Secret Person").status == 0
    for path in Path("model").rglob("*.*"):
        content = (
            pl.read_parquet(path).write_csv().encode()
            if path.suffix == ".parquet"
            else path.read_bytes()
        )
        assert not any(trace in content for trace in [*traces, b"Secret", b"Theirs", b"old state"])
    new = twinrec.load("model")
    assert new.ranker.history.nnz == len(planted)
    assert_frame_equal(new.recommend(new.users), model.recommend(new.users, deny="Only Theirs"))
    assert Path("model/notes.html").exists()
    assert (
        "no user 'Secret Person'"
        in cli("update", "model", "--out", "model", "--forget-user", "Secret Person").err
    )


def test_a_part_of_ones_own_needs_its_recipe(planted, write):
    write("from twinrec import nn\nclass BPR(nn.BPR): pass", "mine.py")
    config = write('model = "lightgcn"\nobjectives = [{ type = "mine.py:BPR" }]', "mine.toml")
    model = twinrec.fit(planted, config=config, epochs=1, dim=8)
    with pytest.raises(TwinrecError, match="part of your own, BPR"):
        twinrec.update(model, NEWS)
    assert len(twinrec.update(model, NEWS, config=config).users) == 301
    assert len(twinrec.update(model, NEWS, epochs=0).users) == 301


def test_popular_counts_again(planted):
    new = twinrec.update(twinrec.fit(planted, "popular"), NEWS, forget_users="u5")
    whole = twinrec.fit(pl.concat([planted, NEWS]).filter(pl.col("user_id") != "u5"), "popular")
    assert new.recommend("u1", 200).equals(whole.recommend("u1", 200))


def test_newcomers_who_have_only_each_other_get_scores(model):
    new = model.extend(events(("loner", "lonely")))
    for lists in new.recommend("loner"), new.recommend(history="lonely"), new.similar("lonely"):
        assert lists["score"].n_unique() == 10
