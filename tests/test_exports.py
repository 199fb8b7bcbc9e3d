"""Files as particular programs write them, and later logs that differ from the first."""

import bz2
import lzma

import polars as pl
import pytest

import twinrec
from twinrec import TwinrecError

ROWS = [("ann", "thé"), ("ann", "mug"), ("bob", "thé"), ("bob", "pot")]
FRAME = pl.DataFrame(ROWS, ["user_id", "item_id"], orient="row")
BODY = FRAME.write_csv(include_header=False)


def pairs(data):
    return sorted(data.to_frame().select("user_id", "item_id").rows())


@pytest.mark.parametrize(
    "content",
    [
        bz2.compress(BODY.encode()),
        lzma.compress(BODY.encode()),
        FRAME.write_ipc(None).getvalue(),
        "0,1\n" + BODY,
        "user_id,item_id\n-------,-------\n" + BODY,
    ],
    ids=["bzip2", "xz", "feather", "pandas with no names", "sqlcmd"],
)
def test_reads_the_same_pairs(write, content):
    assert pairs(twinrec.read(write(content))) == sorted(ROWS)


def test_a_first_pair_of_0_and_1_is_a_pair(write):
    assert pairs(twinrec.read(write("0,1\n0,2\n1,1\n"))) == [(0, 1), (0, 2), (1, 1)]


def test_row_numbers_are_not_taken_for_users(write):
    log = write(FRAME.to_pandas().set_axis([0, 1], axis=1).to_csv())
    with pytest.raises(TwinrecError, match="--user-col"):
        twinrec.read(log)
    assert pairs(twinrec.read(log, user_col=2, item_col=3)) == sorted(ROWS)


def test_partition_folders_are_columns():
    frame = FRAME.with_columns(event=pl.Series(["view", "view", "view", "refund"]))
    frame.to_pandas().to_parquet("log", partition_cols=["event", "user_id"])
    data = twinrec.read("log")
    assert (pairs(data), data.report.skipped) == (sorted(ROWS[:3]), {"event refund": 1})


def test_a_nested_item_is_refused(write):
    with pytest.raises(TwinrecError, match="item holds lists"):
        twinrec.read(write('{"user": "a", "item": ["x"]}\n' * 2))


def test_a_two_digit_year_could_come_first(write):
    log = write("user,item,date\na,x,23-12-30\na,y,24-01-02\n")
    with pytest.raises(TwinrecError, match="--time-format year-first"):
        twinrec.split(twinrec.read(log), "last")
    _, test = twinrec.split(twinrec.read(log, time_format="year-first"), "last")
    assert pairs(test) == [("a", "y")]


def test_placeholder_ids_are_kept_and_pointed_out(write):
    data = twinrec.read(write("user,item\nNULL,x\nann,x\n"))
    assert len(data.user_ids) == 2
    assert "'NULL'" in data.report.notes[0]


@pytest.mark.parametrize(
    ("first", "later", "options"),
    [
        (
            "user,item\nann,mug\nbob,thé\n".encode("cp1252"),
            "user,item\nann,thé\n".encode("cp1252"),
            {"encoding": "cp1252"},
        ),
        ("ann mug\nbob thé\n", "ann thé\n", {"layout": "adjacency"}),
        ("mug,ann\nthé,bob\n", "thé,ann\n", {"header": False, "user_col": 2, "item_col": 1}),
    ],
)
def test_a_later_log_may_have_the_same_form_or_a_plain_one(write, first, later, options):
    model = twinrec.fit(write(first), "popular", **options)
    for content in later, "user_id,item_id,timestamp\nann,thé,1700000000\n":
        metrics = model.evaluate(write(content, "later.csv"))
        assert (metrics["recall@10"], metrics["pairs"], metrics["unknown_users"]) == (1, 1, 0)


def test_items_may_have_their_own_encoding(write):
    items = write("item_id,title\nmug,Café\n".encode("cp1252"), "items.csv")
    with pytest.raises(TwinrecError, match="--items-encoding"):
        twinrec.fit(FRAME, "popular", items=items)
    model = twinrec.fit(FRAME, "popular", items=items, items_encoding="cp1252")
    assert model.catalog["title"].drop_nulls().to_list() == ["Café"]


def test_a_quiet_day_with_a_title_and_a_header_adds_nothing(write):
    top = "Orders export\nFor the shop\n\nuser_id,item_id\n"
    write(top + BODY, "days/1.csv")
    with pytest.raises(TwinrecError, match="a header and no rows"):
        twinrec.read(write(top, "days/2.csv"))
    assert pairs(twinrec.read("days")) == sorted(ROWS)


def test_a_spreadsheets_day_numbers_are_dates(write):
    data = twinrec.read(write("user,item,date\na,x,45365.25\na,y,45366\nb,y,\n"))
    assert data.describe()["time_span"] == ["2024-03-14T06:00:00", "2024-03-15T00:00:00"]
