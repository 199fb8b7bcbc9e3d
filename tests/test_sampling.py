import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse

from twinrec.recipes.schedules import FAST, PAPER
from twinrec.training.sampling import Sampler

grids = arrays(bool, st.tuples(st.integers(1, 6), st.integers(1, 6))).filter(np.any)


def sampler(cells):
    return Sampler(sparse.csr_array(np.float32(cells)), torch.Generator().manual_seed(0))


@given(grids)
def test_an_epoch_has_every_pair_once(cells):
    drawing = sampler(cells)
    drawn = drawing.pairs(drawing.epoch()) - torch.tensor([0, len(cells)])
    assert sorted(drawn.tolist()) == np.argwhere(cells).tolist()


@given(grids)
def test_negatives_are_the_unseen_items_evenly(cells):
    for user, seen in enumerate(cells):
        users, own = torch.full((3000,), user), torch.full((3000,), -1)
        drawn = sampler(cells).negatives(users, own)
        if seen.all():
            assert drawn.equal(own)
        else:
            shares = np.bincount(drawn - len(cells), minlength=len(seen)) / 3000
            assert not shares[seen].any()
            assert shares[~seen] == pytest.approx(1 / (~seen).sum(), abs=0.04)


def test_pairs_are_drawn_in_proportion_to_their_weights():
    weights = np.array([[0.1, 1, 4, 2.9]])
    drawing = sampler(weights)
    items = torch.cat([drawing.pairs(drawing.epoch())[:, 1] for _ in range(2000)]) - 1
    assert np.bincount(items) / 8000 == pytest.approx(weights[0] / 8, abs=0.01)


@given(st.integers(1, 300_000), st.sampled_from([FAST, PAPER]))
def test_steps_share_out_all_the_pairs(pairs, schedule):
    steps = [range(pairs)[step] for step in schedule.steps(pairs)]
    assert [step.start for step in steps] == [0, *(step.stop for step in steps[:-1])]
    assert steps[-1].stop == pairs
    assert all(steps)


def test_the_paper_schedule_has_the_authors_605_steps_on_yelp2018():
    assert len(PAPER.steps(1_237_259)) == 605
