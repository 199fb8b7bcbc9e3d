"""Several ranks under torchrun, on the CPU."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import twinrec
from twinrec import TwinrecError
from twinrec.data.codes import Shard
from twinrec.data.interactions import Report
from twinrec.data.reading import read_shard
from twinrec.nn.ranks import Ranks
from twinrec.training.fitting import default_model
from twinrec.training.sharding import require_shardable

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
PROGRAM = Path(__file__).with_name("on_ranks.py")
TRAIN = ["-m", "twinrec", "train", "log.csv", "--device", "cpu", "--dim", "16"]


def start(*arguments, ranks=2):
    command = [*TORCHRUN, f"--nproc-per-node={ranks}", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def run(*arguments, ranks=2):
    job = start(*arguments, ranks=ranks)
    output = job.communicate(timeout=200)[0]
    assert job.returncode == 0, output
    return output


def test_ranks_give_one_processs_gradient_and_keep_the_same_items():
    run(PROGRAM, "gradients")
    found = json.loads(Path("found.json").read_text())
    assert len(found["gradient"]) >= 5
    assert max(found["gradient"].values()) < 1e-4
    assert max(found["delivered"].values()) < 1e-3
    assert len(found["same_items"]) >= 12
    assert all(found["same_items"].values())


def test_three_ranks_save_one_ordinary_model(planted, catalog):
    # Only one rank has an id that is not a number, and only one has the last item.
    log = planted.with_columns(pl.col("user_id").str.slice(1))
    log = log.vstack(pl.DataFrame({"user_id": "ann", "item_id": ["i0", "rare"]}))
    train, test = twinrec.split(twinrec.read(log))
    train.to_frame().write_csv("log.csv")
    test.to_frame().write_csv("test.csv")
    catalog.write_csv("items.csv")
    output = run(*TRAIN, "--out", "model", "--test", "test.csv", "--items", "items.csv", ranks=3)
    assert output.count("Trained twincl") == 1

    model, alone = twinrec.load("model"), twinrec.fit("log.csv", "twincl", dim=16, test="test.csv")
    assert model.data | {"fingerprint": ""} == alone.data | {"fingerprint": ""}
    assert all(model.seen(user).equals(alone.seen(user)) for user in alone.users)
    ours, theirs = (each.summary["test"]["metrics"]["recall@10"] for each in (model, alone))
    assert ours > 0.95 * theirs
    stranger = model.recommend(history=model.seen("7"))
    assert stranger["score"].to_numpy() == pytest.approx(model.recommend("7")["score"], abs=1e-5)
    assert model.titles("i3").item() == "Title 3"
    assert twinrec.update(model, planted.head(9)).evaluate(test)["recall@10"] > 0.9 * ours
    assert not list(Path("model").rglob("checkpoint*"))


def test_every_rank_refuses_a_useless_test_log_before_training(planted):
    planted.write_csv("log.csv")
    run(PROGRAM, "useless_test_log")
    for rank in 0, 1:
        assert re.match("after 0 steps: .* were trained on", Path(f"refusal{rank}").read_text())


def test_a_killed_rank_ends_the_job_and_resume_gives_the_unbroken_model(planted):
    planted.write_csv("log.csv")
    job = start(PROGRAM, "killed")
    output = job.communicate(timeout=100)[0]
    assert job.returncode != 0
    assert "has lost another rank" in output
    with pytest.raises(TwinrecError, match="has ranks 2, and not 1"):
        twinrec.fit("log.csv", "twincl", out="model", resume=True)

    assert "first step: 21" in run(PROGRAM, "resumed")
    ours, theirs = (twinrec.load(name).learnt["table"] for name in ("model", "unbroken"))
    assert np.array_equal(ours, theirs)


@pytest.mark.parametrize(
    ("model", "schedule", "reading", "message"),
    [
        ("ngcf", "fast", {}, "not linear"),
        ("mf++", "fast", {}, "not linear"),
        ("auto", "fast", {}, "whole log"),
        ("twincl", "paper", {}, "--schedule fast"),
        ("twincl", "fast", {"min_item": 2}, "--min-item"),
    ],
)
def test_what_ranks_cannot_train_is_refused(model, schedule, reading, message):
    with pytest.raises(TwinrecError, match=message):
        require_shardable(twinrec.preset(model, schedule), reading)


@given(st.integers(2, 4), st.sampled_from(["{}", " {} ", "{}.0"]))
def test_shards_hold_each_user_whole_and_add_up_to_the_log(write, count, spelling):
    first = write("user,item\n" + "".join(f"{user},a\n" for user in range(60)), "logs/1.csv")
    write("user,item\n" + "".join(f"{spelling.format(n)},b\n" for n in range(60)), "logs/2.csv")
    shards = [read_shard(Path(first).parent, {}, Shard(n, count)) for n in range(count)]
    assert sorted(user for each in shards for user in each.user_ids.values) == list(range(60))
    assert all(each.report.rows == 2 * len(each.user_ids) == each.matrix.nnz for each in shards)


@pytest.mark.parametrize("number", [0, 1])
def test_a_shard_reads_a_column_as_the_whole_log_does(write, number):
    rows = [f"u{n},10{n % 3}.0,0{n % 9 + 1}/0{n % 7 + 1}/2024,1.250\n" for n in range(30)]
    log = write("user,item,date,amount\n" + "".join(rows) + "u0,POST,25/03/2024,0.5\n")
    options = {"weight_col": "amount"}
    part, whole = read_shard(log, options, Shard(number, 2)), twinrec.read(log, **options)
    assert set(part.to_frame().rows()) < set(whole.to_frame().rows())


def test_the_shards_reports_add_up_to_the_logs(write):
    rows = [
        f"u{user},i{item},{'2024-01-02' * (user % 5 > 0)},{'2' * (user % 7 > 0)}\n"
        for user in range(60)
        for item in range(1 + user % 3)
    ]
    header = "user,item,date,amount\n"
    log = write("".join([header, *rows, header, "NULL,i0,2024-01-02,1\nu1,,2024-01-02,1\n"]))
    options = {"weight_col": "amount", "min_user": 2}
    reports = [read_shard(log, options, Shard(number, 3)).report for number in range(3)]
    whole = twinrec.read(log, **options).report.facts()
    assert len(whole["notes"]) == 5
    assert Report.of_shards(reports).facts() == whole


def test_a_budget_on_ranks_asks_for_auto():
    ranks = Ranks(0, 2)
    assert (default_model(ranks, {}), default_model(ranks, {"budget": 5})) == ("twincl", "auto")


def test_a_rank_with_no_user_says_so(write):
    log = write("user,item\nann,a\nann,b\n")
    with pytest.raises(TwinrecError, match="use fewer ranks"):
        [read_shard(log, {}, Shard(number, 2)) for number in (0, 1)]
