import json
from pathlib import Path

import polars as pl
import pytest

import twinrec
from twinrec import TwinrecError
from twinrec.experiments import runner

QUICK = {"epochs": 2, "dim": 8}
OWN_LOSS = """
from twinrec.nn import BPR
class Mine(BPR):
    def __call__(self, batch):
        return {}
"""
OWN_RECIPE = 'model = "mf"\nobjectives = [{ type = "mine.py:Mine" }]\n'


@pytest.fixture
def parts(planted):
    for name, part in zip(("train", "test"), twinrec.split(twinrec.read(planted)), strict=True):
        part.to_frame().write_csv(f"{name}.csv")


@pytest.fixture
def trained(monkeypatch):
    """The name and seed of each model that the runner trains."""
    names = []

    def counted(data, recipe, **options):
        names.append((recipe.name, recipe.seed))
        return twinrec.fit(data, recipe, **options)

    monkeypatch.setattr(runner, "fit", counted)
    return names


def test_writes_what_evaluate_gives_for_each_saved_model(cli, parts):
    options = ["--seeds", 2, "--epochs", 8, "--dim", 8, "--set", "layers=2", "--out", "out"]
    outcome = cli("compare", "train.csv", "--test", "test.csv", "--models", "twincl,als", *options)
    assert outcome.status == 0, outcome.err
    assert pl.read_csv(outcome.out.encode())["model"][-1] == "popular"
    results, users = pl.read_csv("out/results.csv"), pl.read_parquet("out/per_user.parquet")
    assert results.select("model", "seed").rows() == [
        (name, seed) for name in ("twincl", "als", "popular") for seed in (0, 1)
    ]
    for row in results.iter_rows(named=True):
        model = twinrec.load(f"out/models/{row['model']}/{row['seed']}")
        expected = {key: value for key, value in model.evaluate("test.csv").items() if "@" in key}
        assert {key: row[key] for key in expected} == pytest.approx(expected)
        mine = users.filter(model=row["model"], seed=row["seed"])
        assert mine["ndcg@20"].mean() == pytest.approx(row["ndcg@20"])
        assert (model.recipe["seed"], model.recipe["dim"]) == (row["seed"], 8)
    assert twinrec.load("out/models/twincl/0").recipe["encoder"]["layers"] == 2
    assert "lightgcn.layers = 2" in Path("out/report.html").read_text()
    assert r"$\pm$" in Path("out/results.tex").read_text()
    assert "| popular |" in Path("out/results.md").read_text()
    assert "Recall@20" in Path("out/activity.svg").read_text()


def test_goes_on_from_finished_runs_and_redoes_changed_ones(planted, trained):
    first = twinrec.compare(planted, "mf", out="out", **QUICK)
    trained.clear()
    again = twinrec.compare(planted, "mf", out="out", seeds=2, **QUICK)
    assert trained == [("mf", 1), ("popular", 1)]
    assert again.results.filter(seed=0).equals(first.results)
    for dim in 4, 8:  # Back to the first, whose saved model has been replaced.
        twinrec.compare(planted, "mf", out="out", epochs=2, dim=dim)
        assert twinrec.load("out/models/mf/0").recipe["dim"] == dim


def test_a_failed_model_loses_no_other_and_mended_code_is_run(cli, parts, write, trained):
    write(OWN_RECIPE, "mine.toml")
    command = "compare", "train.csv", "--models", "mine.toml,mf", "--epochs", 2, "--out", "out"
    write(OWN_LOSS.format("1 / 0"), "mine.py")
    outcome = cli(*command)
    assert outcome.status == 1
    assert "mine, seed 0: ZeroDivisionError" in outcome.err
    assert pl.read_csv("out/results.csv")["model"].to_list() == ["mf", "popular"]
    assert "mine, seed 0 failed" in Path("out/report.html").read_text()
    for loss in "super().__call__(batch)", "super().__call__(batch) ** 2":
        trained.clear()
        write(OWN_LOSS.format(loss), "mine.py")
        assert cli(*command).status == 0
        assert trained == [("mine", 0)]


def test_lists_score_as_the_model_that_made_them(parts):
    model = twinrec.fit("train.csv", **QUICK)
    lists = model.recommend(model.users, 50)
    seen = pl.read_csv("train.csv").with_columns(rank=0)
    ranked = lists.drop("score").cast({"rank": pl.Int32})
    given = {
        "ranks": lists.reverse(),
        "scores": lists.drop("rank").sample(fraction=1, shuffle=True, seed=0),
        "order": lists.select("user_id", "item_id"),
        "untidy": pl.concat([seen, ranked, ranked]),
        "half": lists.filter(pl.col("user_id") < "u2"),
        "junk": pl.concat([ranked, seen.with_columns(item_id=pl.lit("gone"))]),
    }
    found = twinrec.compare("train.csv", test="test.csv", lists=given, out="out")
    rows = {row["model"]: row for row in found.results.iter_rows(named=True)}
    expected = model.evaluate("test.csv")
    for name in "ranks", "scores", "order", "untidy":
        for key in "ndcg@20", "recall@50", "gini@10":
            assert rows[name][key] == pytest.approx(expected[key])
    assert rows["junk"]["recall@20"] == pytest.approx(model.evaluate("test.csv", 19)["recall@19"])
    assert rows["half"]["recall@50"] < 0.6 * expected["recall@50"]
    assert "half has no list for" in found.answer


def test_lists_may_hit_an_item_that_training_lacks():
    log = pl.DataFrame({"user": ["a", "b"], "item": ["x", "y"]})
    test = pl.DataFrame({"user": ["a", "b"], "item": ["new", "x"]})
    found = twinrec.compare(log, test=test, lists={"theirs": test}, out="out")
    assert found.standings.select("model", "recall@20").rows() == [("theirs", 1), ("popular", 0.5)]


def test_repeats_count_as_hits_only_on_request(cli, write):
    days = [
        ("a", "x", 1),
        ("b", "x", 1),
        ("a", "y", 2),
        ("b", "z", 2),
        ("a", "x", 8),
        ("b", "y", 9),
    ]
    write("user,item,time\n" + "".join(f"{u},{i},2024-01-0{day}\n" for u, i, day in days))
    assert cli("split", "log.csv", "--out", ".", "--repeats").status == 0
    assert pl.read_csv("test.csv").select("user_id", "item_id").rows() == [("a", "x"), ("b", "y")]
    twinrec.fit("train.csv", "popular", out="model")
    plain, repeats = (
        json.loads(cli("evaluate", "model", "test.csv", "-k", 1, "--json", *flag).out)
        for flag in ([], ["--repeats"])
    )
    assert (plain["users"], plain["seen_pairs"], plain["recall@1"]) == (1, 1, 1)
    assert (repeats["users"], repeats["repeat_pairs"], repeats["recall@1"]) == (2, 1, 0.5)
    usual = pl.DataFrame({"user": ["a"], "item": ["x"]})
    found = twinrec.compare(
        "train.csv", test="test.csv", lists={"usual": usual}, repeats=True, out="out"
    )
    assert found.results["recall@10"].to_list() == [1, 0.5]
    assert (
        "2 pairs of 2 users"
        in twinrec.compare("log.csv", "als", repeats=True, out="b").report.read_text()
    )


def test_a_settings_file_has_a_table_for_each_model(planted, write):
    write('["*"]\nepochs = 1\ndim = 4\n[mf]\ndim = 6\nl2.weight = 0.5\n', "s.toml")
    twinrec.compare(planted, ["mf", "softmax"], out="out", settings="s.toml")
    mf, softmax = (twinrec.load(f"out/models/{name}/0").recipe for name in ("mf", "softmax"))
    assert (mf["dim"], mf["objectives"][1]["weight"], softmax["dim"]) == (6, 0.5, 4)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"models": "mf,nope"}, "no model 'nope'"),
        ({"models": "mf,mf"}, "two models are called mf"),
        ({"models": {"../up": "mf"}}, "cannot name a model"),
        ({"models": {"=1+1": "mf"}}, "cannot name a model"),
        ({"models": ""}, "name the models"),
        ({"models": "lightgcn", "layres": 2}, "did you mean 'layers'"),
        ({"seeds": 0}, "seeds is a count"),
        ({"metric": "auc"}, "the metric is one of"),
        ({"repeats": True, "test": None}, "needs a split in time"),
        (
            {"lists": {"x": pl.DataFrame({"user": ["q"], "item": ["i1"]})}},
            "x has none of the test's users",
        ),
        ({"lists": {"x": "x.csv"}, "test": None}, "--lists needs --test"),
        ({"settings": {"mff": {"dim": 2}}}, "no model has that name"),
        ({"layers": 2}, "mf has no layers"),
        (
            {"lists": {"x": pl.DataFrame({"user": ["u1"], "item": ["i1"], "p": [1]})}},
            "does p order",
        ),
    ],
)
def test_a_mistake_is_found_before_any_training(planted, trained, options, cause):
    test = pl.DataFrame({"user": ["u1"], "item": ["i0"]})
    with pytest.raises(TwinrecError, match=cause):
        twinrec.compare(planted, **({"models": "mf", "out": "out", "test": test} | options))
    assert not trained
    assert not Path("out").exists()


def test_refuses_a_folder_of_other_files_or_of_another_split(planted, write):
    write("mine", "theirs/results.csv")
    with pytest.raises(TwinrecError, match="holds other files"):
        twinrec.compare(planted, "mf", out="theirs", **QUICK)
    twinrec.compare(planted, "mf", out="out", **QUICK)
    with pytest.raises(TwinrecError, match="another training log"):
        twinrec.compare(planted[1:], "mf", out="out", **QUICK)
