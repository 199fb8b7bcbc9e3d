"""What rows mean: their times, weights, ratings and event types."""

from datetime import UTC, date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import twinrec
from twinrec import TwinrecError
from twinrec.data.names import undoes
from twinrec.data.pairs import _sort

MOMENT = datetime(2024, 3, 14, 19, 6)


def column(write, name, cells, **options):
    rows = "".join(f"u;{number};{cell}\n" for number, cell in enumerate(cells))
    return twinrec.read(write(f"user;item;{name}\n{rows}"), **options)


def times(data):
    return data.to_frame().sort("item_id")["time"].to_list()


def weights(data):
    return dict(zip(data.item_ids.values, data.matrix.toarray()[0].tolist(), strict=True))


SPELLINGS = [
    "1710443160",
    "1710443160.0",
    "1710443160000",
    "1710443160000000000",
    "2024-03-14 19:06:00",
    "2024-03-14T19:06:00.000Z",
    "2024-03-14T20:06:00+01:00",
    "2024-03-14 19:06:00 UTC",
    "2024/03/14 19:06",
    "14.03.2024 19:06",
    "14/3/24 19:06",
    "14 Mar 2024 19:06",
    "March 14, 2024 7:06 PM",
]


@pytest.mark.parametrize("cell", [*SPELLINGS, "3/14/2024 7:06:00 PM", "20240314190600"])
def test_times_in_each_spelling(write, cell):
    assert times(column(write, "date", [cell])) == [MOMENT]


def test_spellings_may_mix_and_a_missing_time_is_the_oldest(write):
    data = column(write, "timestamp", [*SPELLINGS, ""])
    assert times(data) == [MOMENT] * len(SPELLINGS) + [None]
    assert data.to_frame()["time"][0] is None
    assert data.describe()["time_span"] == ["2024-03-14T19:06:00"] * 2


@pytest.mark.parametrize("value", [MOMENT, MOMENT.replace(tzinfo=UTC), 1710443160, 1710443160.0])
def test_times_in_a_frame(value):
    assert times(twinrec.read(pl.DataFrame({"user": 1, "item": 1, "time": value}))) == [MOMENT]


@given(
    st.lists(st.dates(date(1990, 1, 1), date(2060, 1, 1)), min_size=1, max_size=6), st.booleans()
)
def test_dates_are_never_put_in_a_wrong_order(write, days, day_first):
    cells = [day.strftime("%d/%m/%Y" if day_first else "%m/%d/%Y") for day in days]
    data = column(write, "date", cells)
    if data.timeline is None:
        assert "--time-format" in data.report.time_problem
        data = column(write, "date", cells, time_format="day-first" if day_first else "month-first")
    assert pl.Series(times(data)).rank().equals(pl.Series(days).rank())


def test_ambiguous_dates_are_asked_about_only_when_the_order_matters(write):
    data = column(write, "date", ["01/02/2024", "02/01/2024", "03/01/2024"])
    assert twinrec.fit(data, epochs=1).summary["epochs"] == 1
    assert twinrec.split(data, "random", 0.5)[1].matrix.nnz
    for needs_order in twinrec.split, twinrec.fit:
        with pytest.raises(TwinrecError, match="--time-format day-first"):
            needs_order(data)
    with pytest.raises(TwinrecError, match="--time-format day-first"):
        column(write, "date", ["01/02/2024", "01/03/2024"], half_life="30d")


def test_one_file_settles_the_date_order_of_a_folder(write):
    write("user,item,date\nu,0,01/02/2024\n", "logs/a.csv")
    write("user,item\nu,1\n", "logs/b.csv")
    write("user,item,date\nu,2,01/13/2024\n", "logs/c.csv")
    assert times(twinrec.read("logs")) == [datetime(2024, 1, 2), None, datetime(2024, 1, 13)]


def test_an_unreadable_time_is_named_and_a_format_reads_it(write):
    with pytest.raises(TwinrecError, match=r"'14_03_2024' is not a time.*--time-col none"):
        twinrec.split(column(write, "date", ["14_03_2024"]))
    assert times(column(write, "date", ["14_03_2024"], time_format="%d_%m_%Y"))[0].month == 3
    assert column(write, "date", ["2024-03-14"], time_col="none").timeline is None


def test_by_default_every_row_is_an_interaction_and_a_pair_counts_once(write):
    data = twinrec.read(write("user,item,rating,qty\nu,a,0,0\nu,b,5,9\nu,b,5,9\nu,c,-1,\n"))
    assert weights(data) == {"a": 1, "b": 1, "c": 1}


def test_weights_are_summed_over_repeats_and_damped(write):
    log = write("user,item,plays\nu,a,1\nu,b,3\nu,b,4\nu,c,-2\nu,d,0\nu,e,\n")
    data = twinrec.read(log, weight_col="plays")
    assert weights(data) == {"a": 1, "b": 3, "e": 1}
    assert data.report.skipped == {"negative quantity": 1, "zero weight": 1}


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["1,5", "2"], {}, [1.5, 2]),
        (["1.234,5", "1.000"], {}, [1234.5, 1000]),
        (["$1,234.50", "1,000", "1e3"], {}, [1234.5, 1000, 1000]),
        (["1 234,5 €"], {}, [1234.5]),
        (["0.125", "1.250"], {}, [0.125, 1.25]),
        (["1,234"], {"decimal": "comma"}, [1.234]),
    ],
)
def test_numbers_as_people_write_them(write, cells, options, expected):
    data = column(write, "spend", cells, weight_col="spend", **options)
    assert 2**data.matrix.data - 1 == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("cell", ["-1", "-0,5", "(2)", "3-", "−1", "-$4.00"])
def test_a_return_is_never_a_positive(write, cell):
    assert weights(column(write, "Quantity", ["1", cell, "many"])) == {0: 1, 2: 1}


def test_min_rating(write):
    data = column(write, "stars", ["3,5", "4", "", "5"], min_rating=4)
    assert weights(data) == {1: 1, 3: 1}
    assert data.report.skipped == {"no rating": 1, "rating below 4": 1}
    headless = write("1::7::2::978300760\n1::8::5::978300761\n")
    assert weights(twinrec.read(headless, min_rating=3)) == {8: 1}


def test_undoing_events_are_told_from_the_rest():
    undoing = "remove_from_cart removeFromCart REMOVEFROMCART Refund dislike unlike order.cancelled"
    assert all(map(undoes, [*undoing.split(), "Thumbs Down", "returned"]))
    assert not any(map(undoes, ["view", "add_to_cart", "like", "unlock", "return_visit", ""]))


EVENTS = "u,a,view\nu,a,View\nu,a,purchase\nu,b,view\nu,c,refund\nu,d,share\n"


@pytest.mark.parametrize("header", ["user,item,event_type\n", "user,item,type\n", ""])
def test_event_types_are_listed_and_undoing_ones_skipped(write, header):
    data = twinrec.read(write(header + EVENTS))
    assert weights(data) == {"a": 1, "b": 1, "d": 1}
    assert data.report.events == {"view": 3, "purchase": 1, "share": 1}
    assert data.report.skipped == {"event refund": 1}


@pytest.mark.parametrize("given", ["view=1, Purchase=5,share=0", {"purchase": 5, "share": 0}])
def test_event_weights(write, given):
    data = twinrec.read(write("user,item,event\n" + EVENTS), event_weights=given)
    assert weights(data) == {"a": 3, "b": 1}


@pytest.mark.parametrize("half_life", ["30d", timedelta(days=30)])
def test_half_life_fades_a_pair_by_its_latest_event(write, half_life):
    rows = "u,a,2024-03-31\nu,b,2024-03-01\nu,b,2020-01-01\nu,c,2024-01-31\nu,d,1950-01-01\n"
    data = twinrec.read(write("user,item,date\n" + rows), half_life=half_life)
    assert weights(data) == {"a": 1, "b": 0.5, "c": 0.25, "d": 2**-20}


@given(st.sets(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=1), st.integers(1, 3))
def test_k_core(pairs, least):
    core = set(pairs)
    for _ in pairs:
        users, items = [u for u, _ in core], [i for _, i in core]
        core = {(u, i) for u, i in core if users.count(u) >= least and items.count(i) >= 2}
    frame = pl.DataFrame(list(pairs), ["user", "item"], orient="row")
    if not core:
        with pytest.raises(TwinrecError, match="leave no pair"):
            twinrec.read(frame, min_user=least, min_item=2)
        return
    data = twinrec.read(frame, min_user=least, min_item=2)
    assert set(data.to_frame().rows()) == core
    assert len(data.user_ids) == len({u for u, _ in core})


@pytest.mark.parametrize("largest", [100, 2**62])
def test_sorting_keys_finds_their_rows_whether_or_not_both_fit_a_word(largest):
    original = np.random.default_rng(0).integers(largest, size=500)
    keys = original.copy()
    order = _sort(keys)
    assert keys.tolist() == original[order].tolist() == sorted(original)
    assert sorted(order) == list(range(500))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weight_col": "n"}, "'1,234' in n could have decimals or thousands"),
        ({"weight_col": "event"}, "event holds 'view', which is not a number"),
        ({"weight_col": "nope"}, "--weight-col nope is not one of its columns"),
        ({"min_rating": 3}, "--rating-col"),
        ({"event_weights": "veiw=2"}, "names veiw, but the log's events are view"),
        ({"event_weights": "view"}, "as in view=1"),
        ({"event_weights": "view=-1"}, "0 or more"),
        ({"half_life": "30d"}, "--time-col"),
        ({"half_life": "soon"}, "such as 12h"),
        ({"user_col": "item", "item_col": 2}, "same column"),
        ({"encoding": "klingon"}, "unknown"),
        ({"usercol": 1}, "no option 'usercol'"),
    ],
)
def test_bad_options_name_the_cause(write, options, message):
    with pytest.raises(TwinrecError, match=message):
        twinrec.read(write("user;item;n;event\nu;a;1,234;view\n"), **options)


def test_a_model_reads_later_logs_as_it_read_its_own(write):
    rows = "x,a,5\ny,a,5\nx,b,5\nz,b,5\ny,c,5\nz,c,5\nw,c,1\n"
    model = twinrec.fit(write(rows), "popular", user_col=2, item_col=1, min_rating=4, min_user=2)
    model.save("model")
    model = twinrec.load("model")
    # The k-core shaped the training set alone, and a header that names the columns is believed.
    for later in "z,a,5\ny,b,1\n", "user_id,item_id\na,z\n":
        metrics = model.evaluate(write(later, "later.csv"))
        assert (metrics["pairs"], metrics["recall@10"]) == (1, 1)
    assert model.evaluate(write("z,a,5\ny,b,1\n", "later.csv"), min_rating=0)["pairs"] == 2
