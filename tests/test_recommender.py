import hashlib
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import twinrec
from twinrec import TwinrecError
from twinrec.recommender.contents import _SCORERS

FIXTURES = Path(__file__).parent / "fixtures"


def test_lists_are_the_best_unseen_dot_products(model):
    vectors = model.ranker.scorers[0]
    scores = dict(zip(model.items, vectors.items @ vectors.users[7], strict=True))
    unseen = sorted(scores.keys() - set(model.seen("u7")), key=scores.get, reverse=True)
    lists = model.recommend("u7", k=20)
    assert lists.columns == ["user_id", "item_id", "rank", "score"]
    assert lists["item_id"].to_list() == unseen[:20]
    assert lists["rank"].to_list() == list(range(1, 21))
    assert lists["score"].to_list() == pytest.approx([scores[i] for i in unseen[:20]], abs=1e-6)
    assert model.recommend("u7", k=5).equals(lists.head(5))


def test_users_come_back_in_the_order_asked(model):
    for asked in ["u9", "u2", "u9"], np.array(["u9", "u2", "u9"]), iter(["u9", " u2", "u9"]):
        assert model.recommend(asked, k=1)["user_id"].to_list() == ["u9", "u2", "u9"]
    assert model.recommend([]).schema == model.recommend("u0").schema


def test_similar_is_the_true_cosine_without_the_item_itself(model):
    vectors = model.ranker.scorers[0].items
    lengths = np.linalg.norm(vectors, axis=1)
    assert lengths.max() > 1.1 * lengths.min()
    cosines = vectors @ vectors[3] / lengths / lengths[3]
    near = model.similar("i3", k=1000)
    assert "i3" not in near["item_id"]
    assert near["score"].to_list() == pytest.approx(sorted(np.delete(cosines, 3))[::-1], abs=1e-5)


def test_popular_counts_users_and_breaks_ties_by_id(write):
    log = write("user,item\na,10\na,10\na,9\na,2\nb,2\nb,30\nc,1\n")
    lists = twinrec.fit(log, "popular").recommend("c")
    assert lists.select("item_id", "score").rows() == [(2, 2), (9, 1), (10, 1), (30, 1)]


def test_an_unknown_id_is_named(model):
    with pytest.raises(TwinrecError, match=r"no user 'nobody' and 1 more$"):
        model.similar_users(["u1", "nobody", None])
    with pytest.raises(TwinrecError, match="no item 'u1'"):
        model.similar("u1")


@pytest.mark.parametrize("dtype", [pl.Int32, pl.Int64, pl.UInt64, pl.String, pl.Categorical])
def test_id_types_come_back_as_they_went_in(dtype):
    log = pl.DataFrame({"user": ["1", "2", "2"], "item": ["5", "5", "2000000000"]}).cast(dtype)
    twinrec.fit(log, "popular").save("model")
    model = twinrec.load("model")
    assert model.ranker.history.shape == (2, 2)
    for user in 1, "1", 1.0, np.int16(1):
        lists = model.recommend(user)
        assert (lists["user_id"].dtype, lists["item_id"].dtype) == (dtype, dtype)
        assert str(lists["item_id"].item()) == "2000000000"


def test_threads_may_share_a_model(model):
    many = model.users.to_list() * 8
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(model.recommend, [many] * 8))
    assert all(result.equals(results[0]) for result in results)


def test_a_new_process_serves_the_same_lists_without_the_data_or_pytorch(planted):
    planted.rename({"user_id": "who"}).write_csv("log.csv")
    model = twinrec.fit("log.csv", dim=7, layers=1, epochs=1, user_col="who", out="model")
    Path("log.csv").unlink()
    program = (
        "import sys, twinrec; from twinrec.cli.app import main; m = twinrec.load('model');"
        "m.similar('i1'); main(['recommend', 'model', '--user', 'u1']);"
        "assert (m.recipe['dim'], m.data['options']) == (7, {'user_col': 'who'});"
        "assert 'torch' not in sys.modules"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed == model.recommend("u1").write_csv()


def with_its_stored_lists(name):
    model, expected = twinrec.load(FIXTURES / name), pl.read_csv(FIXTURES / f"{name}-lists.csv")
    lists = model.recommend(model.users, k=3)
    assert lists.drop("score").equals(expected.drop("score"))
    assert lists["score"].to_list() == pytest.approx(expected["score"].to_list(), abs=1e-5)
    return model


def test_a_blend_of_format_version_1_opens_whole():
    model = with_its_stored_lists("blend-v1")
    kinds = {type(scorer).__name__ for scorer in model.ranker.scorers}
    assert kinds == set(_SCORERS)
    assert model.recent.sum() > 0
    assert len(twinrec.update(model, epochs=1, forget_users="u0").ranker.scorers) == 5


def test_a_model_of_format_version_1_opens_whole():
    model = with_its_stored_lists("model-v1")
    assert model.catalog["title"][0] == "Title of i0"
    assert (model.recipe["dim"], model.data["options"]) == (4, {"weight_col": "plays"})
    assert len(model.recommend(history=["i0"], k=2, approximate=True)) == 2
    assert twinrec.update(model, epochs=1, forget_users="u0").summary["update"]["epochs"] == 1


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in files}


def test_saving_over_a_model_replaces_it_and_keeps_the_users_own_files(model, planted, write):
    twinrec.fit(planted, "popular").save("model")
    opened = twinrec.load("model")
    notes = write("mine", "model/notes.txt")
    model.save("model")
    model.save("fresh")
    assert twinrec.load("model").recipe["name"] == "twincl"
    assert len(contents("model")) == len(contents("fresh")) + 1
    assert Path(notes).read_text() == "mine"
    assert len(opened.recommend("u0")) == 10


@pytest.mark.parametrize("mine", ["out", "out/notes.txt", "out/manifest.json"])
def test_what_is_not_a_model_is_never_replaced(model, write, mine):
    write("{}", mine)
    before = contents(".")
    with pytest.raises(TwinrecError, match="not a twinrec model"):
        model.save("out")
    assert contents(".") == before


def test_a_disk_that_fills_at_any_point_leaves_a_whole_model(model, planted, monkeypatch):
    old, real_sync = twinrec.fit(planted.head(100), "popular"), os.fsync
    outcomes = []
    for allowed in range(100):
        old.save("model")
        before, syncs = contents("model"), iter(range(allowed))

        def sync(descriptor, syncs=syncs):
            if next(syncs, None) is None:
                raise OSError(28, "No space left on device")
            real_sync(descriptor)

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", sync)
            try:
                model.save("model")
                break
            except TwinrecError as error:
                outcomes.append((str(error), twinrec.load("model").recipe["name"]))
        assert outcomes[-1][1] == "twincl" or contents("model") == before
    assert all("No space left" in message for message, _ in outcomes)
    assert [name for _, name in outcomes[:-1]] == ["popular"] * (len(outcomes) - 1)
    assert len(outcomes) > 10


def test_a_reader_never_fails_while_writers_swap_the_model(model, planted):
    models = [model, twinrec.fit(planted, "popular")]
    model.save("model")
    with ThreadPoolExecutor(2) as pool:
        writers = [pool.submit(lambda m=m: [m.save("model") for _ in range(15)]) for m in models]
        while not all(writer.done() for writer in writers):
            assert len(twinrec.load("model").recommend("u0")) == 10
    assert all(writer.exception() is None for writer in writers)


@pytest.mark.parametrize("damage", ["truncate", "flip", "delete"])
def test_damage_to_any_file_is_an_error(model, damage):
    model.save("whole")
    names = [path.relative_to("whole") for path in contents("whole") if path.name != "lock"]
    assert len(names) == 11
    for name in names:
        shutil.copytree("whole", "broken", dirs_exist_ok=True)
        path = Path("broken", name)
        data = path.read_bytes()
        if damage == "delete":
            path.unlink()
        else:
            flipped = data[:-9] + bytes([data[-9] ^ 1]) + data[-8:]
            path.write_bytes(data[: len(data) // 2] if damage == "truncate" else flipped)
        with pytest.raises(TwinrecError, match=r"damaged|no twinrec model"):
            twinrec.load("broken")


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format_version": 2}, "version 2.*upgrade"), ({"scorers": ["Prior"]}, "altered")],
)
def test_an_edited_manifest_is_an_error(model, change, message):
    model.save("model")
    path = Path("model/manifest.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(TwinrecError, match=message):
        twinrec.load("model")


def test_a_column_that_items_share_is_not_their_title(planted, catalog):
    shelves = twinrec.fit(planted, "popular", items=catalog.drop("title"))
    assert shelves.titles("i3").item() == "i3"
    assert "title" not in shelves.with_titles(shelves.recommend("u1"))
    labels = catalog.select("item_id", "shelf", blurb="title")
    assert twinrec.fit(planted, "popular", items=labels).titles("i3").item() == "Title 3"
