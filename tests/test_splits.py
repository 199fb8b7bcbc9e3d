import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import twinrec
from twinrec import TwinrecError
from twinrec.data.splits import held_out

small = st.integers(0, 5)
logs = st.lists(st.tuples(small, small, small), min_size=1, max_size=40)


def read(rows):
    frame = pl.DataFrame(rows, ["user", "item", "timestamp"], orient="row")
    return twinrec.read(frame.with_columns(pl.col("timestamp") + 1_700_000_000))


def pairs(data):
    return data.to_frame().select("user_id", "item_id").rows()


@given(logs, st.sampled_from(["random", "last", "time"]), st.floats(0.01, 0.99))
def test_parts_are_disjoint_and_add_up_to_the_input(rows, by, share):
    data = read(rows)
    if not held_out(data, by, share, seed=0).any():
        with pytest.raises(TwinrecError, match="nothing to test on"):
            twinrec.split(data, by, share)
        return
    train, test = twinrec.split(data, by, share)
    assert sorted(pairs(train) + pairs(test)) == sorted({row[:2] for row in rows})
    if by == "time":
        assert train.timeline.microseconds.max() < test.timeline.microseconds.min()
    else:
        assert train.user_ids.values.equals(data.user_ids.values)


@given(logs)
def test_leave_last_out_takes_the_latest_new_pair_and_of_ties_the_later_row(rows):
    first = {}
    for number, (user, item, time) in enumerate(rows):
        earliest, row = first.setdefault(user, {}).get(item, (time, number))
        first[user][item] = min(time, earliest), row
    expected = {(u, max(items, key=items.get)) for u, items in first.items() if len(items) > 1}
    data = read(rows)
    assert set(pairs(data.select(held_out(data, "last", 0.2, seed=0)))) == expected


def test_a_random_split_takes_its_share_of_each_user_and_follows_the_seed(planted):
    data = twinrec.read(planted)
    tests = [twinrec.split(data, test_size=0.25, seed=seed)[1] for seed in (1, 1, 2)]
    assert set(np.diff(tests[0].matrix.indptr)) == {3}
    assert pairs(tests[0]) == pairs(tests[1]) != pairs(tests[2])


def test_light_users_give_their_share_too():
    data = read([(user, item, 0) for user in range(3000) for item in range(3)])
    assert twinrec.split(data, "random", 0.1)[1].matrix.nnz == pytest.approx(900, rel=0.1)


def test_times_one_second_apart_keep_their_order():
    _, test = twinrec.split(read([(0, item, 9 - item) for item in range(10)]))
    assert pairs(test) == [(0, 1), (0, 0)]


def test_a_split_in_time_needs_times(planted):
    with pytest.raises(TwinrecError, match="--time-col"):
        twinrec.split(twinrec.read(planted), "last")
