"""Files and frames of every kind, each read rightly or refused with the cause."""

import csv
import gzip
import io
import json
from datetime import datetime

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import twinrec
from twinrec import TwinrecError
from twinrec.data import events, text

PAIRS = [(1, 10), (1, 20), (2, 10), (3, 30)]


def pairs(log, **options):
    return sorted(twinrec.read(log, **options).to_frame().select("user_id", "item_id").rows())


def lines(template, head=""):
    return head + "".join(template.format(u=user, i=item) + "\n" for user, item in PAIRS)


LAYOUTS = {
    "plain": lines("{u},{i}", "user_id,item_id\n"),
    "item first": lines("{i},{u}", "ProductID,Customer ID\n"),
    "no header": lines("{u},{i}"),
    "tabs": lines("{u}\t{i}\t4\t881250949"),
    "double colons": lines("{u}::{i}::4::881250949"),
    "bars": lines("{u}|{i}", "USER|ITEM\n"),
    "typed header": lines("{u}\t{i}", "user_id:token\titem_id:token\n"),
    "quoted": lines('"{u}";"{i}";"0"', '"User-ID";"ISBN";"Book-Rating"\n'),
    "padded": lines("  {u} , {i} ", "user , item\n"),
    "padded quotes": lines('"{u}", "a, b", "{i}"', '"user", "note", "item"\n'),
    "aligned": lines("  {u}    {i}  1"),
    "triples": lines("{u} {i} 1"),
    "adjacency": "1 10 20\n2 10 \n3 30\n4\n",
    "spreadsheet": "\ufeffSales, March\n\n" + lines("{u};{i};1,0\n;;", "Customer;SKU;Qty\n"),
    "sep line": "sep=;\n" + lines("{u};{i}", "user;item\n"),
    "comments": "# Directed graph\n# From\tTo\n" + lines("{u}\t{i}"),
    "pandas": lines("7,{u}.0,{i}", ",user_id,item_id\n") + "8,,10\n",
    "trailing comma": lines("{u},{i},", "user,item\n"),
    "footer": lines("{u},{i},2", "user,item,price\n") + "Total,,8\n",
    "joined files": lines("{u},{i}", "user,item\n") * 2,
    "stray quote": lines('{u},12" pizza,{i}', "user,note,item\n"),
    "line break in a field": lines('{u},"a\nb,c",{i}', "user,note,item\n"),
    "id beside name": lines("{u},x,{i},y", "user_id,username,product_id,product_name\n"),
    "no last line end": lines("{u},{i}", "user,item\n").strip(),
    "json lines": lines('{{"reviewerID": "{u}", "asin": {i}, "tags": [1]}}\n'),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_every_layout_gives_the_same_pairs(write, layout, line_end, pack):
    assert pairs(write(pack(LAYOUTS[layout].replace("\n", line_end).encode()))) == PAIRS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "it is empty"),
        ("user,item\n", "header and no rows"),
        ("user,item\n,1\n", r"no usable row \(skipped: 1 no user"),
        ("user_id,customer_id,item\n1,2,3\n", "'user_id' or 'customer_id'; choose with --user-col"),
        ("user,item_id,product_id\n1,2,3\n", "choose with --item-col"),
        ("user,item,item\n1,2,3\n", "choose with --item-col"),
        (lines("{u},{i}", "kunde,artikel\n"), r"\(kunde, artikel\); name it with --user-col"),
        ("user,thing\nann,mug\n", "name it with --item-col"),
        ("a\nb\n", "name it with --item-col"),
        (lines("2024-03-14,{u},{i}"), "column 1 holds dates"),
        ("user,item\n1,Hello, World\n", "more than 2 fields"),
        ('user,item\n1,"open\n2,x\n', "--no-quotes"),
        ("1 10 20\n2 30 40\n", "--layout rows or --layout adjacency"),
        ("ann Red Mug\nann Kettle\n", "--layout"),
        ("user,item\n1.23457E+15,1\n", "lost digits"),
        (f"user,item\n{'x' * 5000},1\n", "over 4,096 bytes"),
        ("user,item\nzoë,1\n".encode("cp1252"), "--encoding"),
        (b"user,item\n" + b"a,1\n" * 50_000 + b"zo\xeb,1\n", "--encoding"),
        ("user,item\na,1\n".encode("utf-16"), "--encoding"),
        ("user,item\na,1\n".encode("utf-16-le"), "--encoding utf-16"),
        (gzip.compress(LAYOUTS["plain"].encode(), mtime=0)[:-12], "ended before"),
        ('[{"user": 1, "item": 2}]', "JSON Lines"),
        ('{"user": 1, "item": 2}\n{"user": 1,', "JSON Lines"),
        ('{"user": {"id": 1}, "item": 2}\n', "user holds"),
        (b"PAR1 and no more", "cannot read log.csv"),
        (b"PK\x03\x04 and no more", "Excel workbook"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_file_that_cannot_be_read_rightly_is_refused_with_the_cause(write, content, message):
    with pytest.raises(TwinrecError, match=message):
        twinrec.read(write(content))


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("x,1\n", {"user_col": 2, "item_col": "1"}, [(1, "x")]),
        ("wer,was\nann,mug\n", {"user_col": "WER", "item_col": "was"}, [("ann", "mug")]),
        ("wer,was\nann,mug\n", {"header": True, "user_col": 1, "item_col": 2}, [("ann", "mug")]),
        ("user,item\n", {"header": False}, [("user", "item")]),
        ("1 10 20\n", {"layout": "adjacency"}, [(1, 10), (1, 20)]),
        ("1 10 20\n", {"layout": "rows"}, [(1, 10)]),
        ('user\titem\na\t"Weird" Al\n', {"quotes": False}, [("a", '"Weird" Al')]),
        ("a^b\n", {"delimiter": "^"}, [("a", "b")]),
        ("user,item\nzoë,1\n".encode("cp1252"), {"encoding": "cp1252"}, [("zoë", 1)]),
        ("user,item\nzoë,1\n".encode("utf-16"), {"encoding": "utf-16"}, [("zoë", 1)]),
        ("ann,Book\nbob,Book\n", {}, [("ann", "Book"), ("bob", "Book")]),
        ("x^1,2\n", {}, [("x^1", 2)]),  # These first bytes are also zlib's.
    ],
)
def test_options_settle_what_cannot_be_told(write, content, options, expected):
    assert pairs(write(content), **options) == expected


@pytest.mark.parametrize(
    "ids",
    [
        ["007", "7", "07"],
        ["NA", "null", "None", "nan"],
        [9007199254740993, 9007199254740992],
        ["123456789012345678901234567890", "1"],
        ["1.0", "1.5", "1"],
        ["1e5", "+1", "-0"],
        ["Café", "東京", "مرحبا", "=1+1"],
    ],
)
def test_ids_stay_as_written(write, ids):
    log = write("user,item\n" + "".join(f"u,{each}\n" for each in ids))
    assert {item for _, item in pairs(log)} == set(ids)


names = st.text(
    st.characters(exclude_categories=["Cs", "Cc"]) | st.sampled_from(',;"\n|'), min_size=1
)
names = names.map(lambda name: f"a{name}z")


@given(
    st.lists(st.tuples(names, names), min_size=1, max_size=12),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_whatever_csv_writes_is_read_back_across_chunks(write, monkeypatch, rows, mark, quoting):
    monkeypatch.setattr(text, "_CHUNK", 16)
    filler = [("padding" * 100, "row")] * 200  # So that the rows lie past the head as well.
    content = io.StringIO()
    writer = csv.writer(content, delimiter=mark, quoting=quoting)
    writer.writerows([("user", "item"), *rows, *filler, *rows])
    data = twinrec.read(write(content.getvalue()))
    assert sorted(data.to_frame().rows()) == sorted({*rows, *filler})
    assert data.report.rows == 2 * len(rows) + 200


@given(st.lists(st.tuples(names, st.integers(-(2**63), 2**63 - 1)), min_size=1, max_size=12))
def test_whatever_json_writes_is_read_back(write, rows):
    content = "\n".join(json.dumps({"item": item, "user": user}) for user, item in rows)
    assert pairs(write(content)) == sorted(set(rows))


def test_many_ids_keep_apart_when_they_share_slots_of_the_cache(monkeypatch):
    monkeypatch.setattr("twinrec.data.codes._SLOTS", 64)
    ends = np.random.default_rng(0).integers(1000, size=(2, 600_000))
    data = twinrec.read(pl.DataFrame({"user": ends[0], "item": ends[1]}))
    assert np.array_equal(data.to_frame().sort(pl.all()).to_numpy(), np.unique(ends.T, axis=0))


FRAME = pl.DataFrame(PAIRS, ["user_id", "item_id"], orient="row")


@pytest.mark.parametrize(
    "frame",
    [
        FRAME,
        FRAME.lazy(),
        FRAME.to_arrow(),
        FRAME.to_pandas(),
        FRAME.to_pandas().set_index("user_id"),
        FRAME.to_pandas().assign(extra=[{}, 1, "a", None]),
        pd.DataFrame(PAIRS),
        pd.DataFrame([*PAIRS, (None, 10)], columns=["user", "item"]),
        pl.concat([FRAME.cast(float), pl.DataFrame({"user_id": np.nan, "item_id": 1.0})]),
    ],
)
def test_frames(frame):
    assert pairs(frame) == PAIRS


def test_a_database_result_that_can_be_read_only_once():
    table = FRAME.to_arrow()
    assert pairs(pa.RecordBatchReader.from_batches(table.schema, table.to_batches(1))) == PAIRS


def test_a_pandas_column_of_numbers_and_text():
    assert pairs(pd.DataFrame({"user": [1, 1], "item": [85, "85A"]})) == [(1, "85"), (1, "85A")]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (pl.DataFrame({"user": [2.0**53 + 2], "item": [1]}), "lost digits"),
        (pl.DataFrame({"user": [1], "item": [[1, 2]]}), "item holds lists"),
        (FRAME.clear(), "no usable row"),
        (np.eye(3), "not ndarray"),
        ("absent.csv", "no file at absent.csv"),
        ("", "path is empty"),
    ],
)
def test_other_sources_are_refused(source, message):
    with pytest.raises(TwinrecError, match=message):
        twinrec.read(source)


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
def test_a_matrix_in_any_format_with_zeros_and_disorder(kind):
    cells = ([3.0, 1, 0, 1, 1, -2], ([3, 1, 2, 1, 2, 3], [30, 20, 20, 10, 10, 10]))
    matrix = kind(sparse.coo_array(cells))
    assert twinrec.read(matrix).fingerprint() == twinrec.read(FRAME).fingerprint()
    assert twinrec.read(matrix, weight_col="weight").matrix.data.tolist() == [1, 1, 1, 2]
    assert matrix.nnz == 6


def test_a_folder_or_glob_of_mixed_files(write):
    write("user,item\n1.0,10\n1.0,20\n", "logs/a.csv")
    write(gzip.compress(b"item;user\n10;2\n"), "logs/2024/b.csv.gz")
    FRAME.tail(1).write_parquet("logs/c[1].parquet")
    for other in "README.md", "_SUCCESS", ".DS_Store":
        write("not a log", f"logs/{other}")
    assert pairs("logs") == PAIRS
    assert pairs("logs/**/*.csv*") == PAIRS[:3]
    assert pairs("logs/c[1].parquet") == PAIRS[3:]


def test_an_empty_part_does_not_spoil_a_folder(write):
    write(LAYOUTS["plain"], "logs/b.csv")
    write("user_id,item_id\n", "logs/a.csv")
    write("", "logs/c.csv")
    assert pairs("logs") == PAIRS


def test_a_folder_with_a_train_and_a_test_file_is_not_mixed(write):
    for name in "train.csv", "test.csv":
        write(LAYOUTS["plain"], f"parts/{name}")
    with pytest.raises(TwinrecError, match="both a train and a test file"):
        twinrec.read("parts")


def test_excel_with_a_title_mixed_codes_and_another_sheet():
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet("Sales")
    when = datetime(2024, 3, 14, 7, 6)
    for row in (
        ["March"],
        [],
        ["StockCode", "Quantity", "InvoiceDate", "CustomerID"],
        [85001, 2, when, 123456789012345],
        ["007", 1, when, 12],
        ["85001", -1, when, 12],
        ["85001", 1, when, None],
    ):
        sheet.append(row)
    book.save("log.xlsx")
    data = twinrec.read("log.xlsx")
    assert sorted(data.to_frame().rows()) == [(12, "007", when), (123456789012345, "85001", when)]
    assert data.report.skipped == {"no user": 1, "negative quantity": 1}
    book.copy_worksheet(sheet)
    book.save("log.xlsx")
    with pytest.raises(TwinrecError, match="--sheet"):
        twinrec.read("log.xlsx")
    assert len(pairs("log.xlsx", sheet="Sales")) == 2


def test_limits_on_rows_and_lines(write, monkeypatch):
    monkeypatch.setattr(events, "MAX_ROWS", 3)
    with pytest.raises(TwinrecError, match="over 3 rows"):
        twinrec.read(FRAME)
    monkeypatch.setattr(text, "MAX_LINE", 1000)
    with pytest.raises(TwinrecError, match="line of over 1,000 bytes"):
        twinrec.read(write("x" * 200_000))
