import gzip
import io
import json
import subprocess
import sys
from pathlib import Path

import openpyxl
import polars as pl
import pytest

import twinrec

AWKWARD = ["=1+1", "[bold]x[/bold]", "\x1b[2Jwipe", 'a,"b"', "007", "-5", ":smile:", "{=A1}"]


@pytest.fixture
def saved(model, planted):
    model.save("model")
    planted.write_csv("log.csv")
    return "model"


@pytest.fixture
def awkward():
    log = pl.DataFrame({"user": ["all"] * len(AWKWARD) + ["-1"], "item": [*AWKWARD, "mine"]})
    titles = pl.DataFrame({"item": AWKWARD, "title": "[red]\x1b]0;T\x07itle"})
    twinrec.fit(log, epochs=1, items=titles, out="model")
    return "recommend", "model", "--user", "-1"


def test_from_a_log_to_lists_and_metrics(cli, planted):
    planted.write_csv("log.csv")
    assert cli("split", "log.csv", "--out", "parts").status == 0
    options = ["--dim", 8, "--set", "temperature=0.3", "--test", "parts/test.csv"]
    trained = cli("train", "parts/train.csv", "--out", "model", *options)
    assert "300 users, 120 items" in trained.err
    assert trained.out.count("\npopular ") == 2  # On validation and on the test file.
    model = twinrec.load("model")
    assert (model.recipe["dim"], model.recipe["objectives"][0]["temperature"]) == (8, 0.3)

    lists = cli("recommend", "model", "--user", "u1", "--user", "u0", "-k", 3).out
    assert lists == model.recommend(["u1", "u0"], 3).write_csv()
    assert cli("similar", "model", "i1", "-k", 2).out == model.similar("i1", 2).write_csv()
    metrics = json.loads(cli("evaluate", "model", "parts/test.csv", "--json").out)
    assert metrics == model.summary["test"]["metrics"]
    table = cli("evaluate", "model", "parts/test.csv", "-k", 20).out
    assert f"metric,@20\nrecall,{metrics['recall@20']}\n" in table


def test_inspect(cli):
    log = (
        b"u1,a,view,2024-03-14\nu1,b,refund,2024-03-15\n,b,view,2024-03-15\nu2,a,view,2024-03-16\n"
    )
    facts = json.loads(cli("inspect", "-", "--json", stdin=gzip.compress(log)).out)
    assert [facts[key] for key in ("users", "items", "pairs", "rows")] == [2, 1, 2, 4]
    shown = cli("inspect", "-", stdin=log).out
    for fact in (
        "no header, so user = column 1, item = column 2, time = column 4",
        "1 no user, 1 event refund",
        "2024-03-14T00:00:00 to 2024-03-16",
        "2 view",
        "median 1",
    ):
        assert fact in shown


def test_models(cli):
    assert "twincl" in [each["name"] for each in json.loads(cli("models", "--json").out)]
    assert "twin.momentum,0.2,0.9," in cli("models", "twincl").out


def test_demo(cli):
    shown = cli("demo").out
    assert all(word in shown for word in ("synthetic", "ann bought", "recall@20", "popular"))
    assert not list(Path().iterdir())


def test_the_summary_says_when_everyone_gets_the_same_list(cli, saved):
    assert "Every user gets the same list" in cli("train", "log.csv", "--model", "popular").out
    assert "already holds a model" in cli("train", "log.csv").err
    assert "same list" not in cli("train", "log.csv", "--out", saved, "--epochs", 2).out


@pytest.mark.parametrize(
    ("suffix", "read"),
    [("csv", pl.read_csv), ("parquet", pl.read_parquet), ("jsonl", pl.read_ndjson)],
)
def test_all_users_to_a_file(cli, saved, model, monkeypatch, suffix, read):
    monkeypatch.setattr("twinrec.cli.answering._ENTRIES_AT_ONCE", 256)
    assert cli("recommend", saved, "--all", "--out", f"lists.{suffix}").status == 0
    assert read(f"lists.{suffix}").drop("score").equals(model.recommend(model.users).drop("score"))


def test_csv_is_faithful(cli, awkward):
    lists = pl.read_csv(io.StringIO(cli(*awkward).out), infer_schema=False)
    assert lists.columns == ["user_id", "item_id", "rank", "score"]
    assert sorted(lists["item_id"]) == sorted(AWKWARD)


def test_excel_keeps_ids_as_text(cli, awkward):
    cli(*awkward, "--out", "lists.xlsx")
    rows = list(openpyxl.load_workbook("lists.xlsx").active.iter_rows(min_row=2))
    assert {tuple(cell.data_type for cell in row) for row in rows} == {("s", "s", "n", "n")}
    assert {"=1+1", "007", "{=A1}"} < {row[1].value for row in rows}


def test_a_terminal_shows_titles_and_interprets_nothing(cli, awkward):
    shown = cli(*awkward, terminal=True).out
    assert all(text in shown for text in ("[bold]x[/bold]", ":smile:", "[red]\\x1b]0;T\\x07itle"))
    assert "\x1b[2J" not in shown + cli("similar", "model", "\x1b[2J").err


@pytest.mark.parametrize(
    "items",
    [
        "item_id,genre,title\ni1,x,One\ni1,x,Again\nelse,y,Other\n",
        "id;name\n i1 ;One\n",
        "i1::One::Comedy|Drama\n",
    ],
)
def test_item_columns_are_saved_with_the_model(cli, saved, write, items):
    cli("train", "log.csv", "--out", saved, "--epochs", 1, "--items", write(items, "items.csv"))
    assert twinrec.load(saved).catalog.drop_nulls().height == 1
    shown = cli("similar", saved, "i7", "-k", 200, terminal=True).out
    assert [line.split()[1] for line in shown.splitlines() if "One" in line] == ["i1"]


def test_split_keeps_times_and_weights_and_replaces_nothing(cli, write):
    rows = "".join(f"u{n % 3},i{n},{n + 1},2024-03-{n + 10}\n" for n in range(10))
    log = write("user,item,plays,date\n" + rows)
    said = cli("split", log, "--out", "parts", "--weight-col", "plays").err
    assert "Split by time: 8 pairs" in said
    assert "0 users and 2 items" in said
    parts = [twinrec.read(f"parts/{n}.csv", weight_col="weight") for n in ("train", "test")]
    whole = twinrec.read(log, weight_col="plays").to_frame()
    assert pl.concat(part.to_frame() for part in parts).equals(whole)
    before = Path("parts/train.csv").read_bytes()
    assert "exists" in cli("split", "parts/train.csv", "--out", "parts").err
    assert Path("parts/train.csv").read_bytes() == before


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("train absent.csv --out new", "no file at absent.csv"),
        ("train log.csv --out log.csv", "not a twinrec model"),
        ("train log.csv --out .", "not a twinrec model"),
        ("train log.csv --out log.csv/inside", "cannot write"),
        ("train log.csv --out new --set dim", "KEY=VALUE"),
        ("train log.csv --out new --epochs 0", "epochs cannot be 0"),
        ("train log.csv --out new --epochs many", "--epochs"),
        ("train log.csv --out new --test absent.csv", "no file at absent.csv"),
        ("train log.csv --out new --items model/manifest.json", "cannot read"),
        ("inspect log.csv --half-life soon", "such as 12h"),
        ("inspect log.csv --min-user 0", "min_user cannot be"),
        ("recommend model", "either --all, or --user ID"),
        ("similar model nobody --users", "no user 'nobody'"),
        ("recommend model --all -k 0", "k must be"),
        ("recommend model --all --out lists.pdf", "must end in"),
        ("recommend model --all --out absent/lists.csv", "cannot write"),
        ("recommend model --all --out log.csv", "is the training log"),
        ("recommend log.csv --all", "no twinrec model"),
        ("evaluate model log.csv", "were trained on"),
        ("models twin", "choose one of"),
        ("frobnicate", "frobnicate"),
    ],
)
def test_a_mistake_is_one_line_and_changes_nothing(cli, planted, command, cause):
    planted.write_csv("log.csv")
    twinrec.fit("log.csv", "popular", out="model")
    before = {path: path.stat().st_mtime_ns for path in Path().rglob("*")}
    status, out, err = cli(*command.split())
    assert (status != 0, out) == (True, "")
    assert err.splitlines()[-1].startswith("error: ")
    assert cause in err.splitlines()[-1]
    assert {path: path.stat().st_mtime_ns for path in Path().rglob("*")} == before


def test_a_closed_pipe_is_no_error(saved):
    command = [sys.executable, "-m", "twinrec", "recommend", saved, "--all", "-k", "100"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        assert child.stdout.readline() == b"user_id,item_id,rank,score\n"
        child.stdout.close()
        assert (child.stderr.read(), child.wait()) == (b"", 0)


def test_help_imports_no_heavy_library():
    program = (
        "import sys; from twinrec.cli.app import main; main(['train', '--help']);"
        "assert not {'numpy', 'polars', 'torch'} & set(sys.modules)"
    )
    assert "--user-col" in subprocess.check_output([sys.executable, "-c", program], text=True)
