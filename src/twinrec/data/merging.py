"""Adding a later log to an earlier one."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from twinrec.data.interactions import Interactions
from twinrec.data.options import Reading
from twinrec.data.pairs import LIGHTEST


def merged(
    old: Interactions, facts: Mapping[str, Any], new: Interactions
) -> tuple[Interactions, list[str] | None]:
    """Return both logs as one, with new ids after the old, and the time that they span.

    `facts` describe the old log. A pair in both has its amounts added, as if one log had held both.
    Under a half-life it takes the larger weight, since a faded weight no longer tells its amount.
    """
    users, items = (
        old.user_ids.extended(new.user_ids.values),
        old.item_ids.extended(new.item_ids.values),
    )
    before = enlarged(old.matrix, shape := (len(users), len(items)))
    rows = users.find(new.user_ids.values).astype(np.int32)[new.pair_users()]
    columns = items.find(new.item_ids.values).astype(np.int32)[new.matrix.indices]
    added = sparse.csr_array((faded_weights(new, facts), (rows, columns)), shape)

    spans = facts["time_span"], new.describe()["time_span"]
    times = sorted(time for span in spans if span for time in span)
    reading = Reading.of(facts["options"])
    if (half_life := reading.half_life_seconds) and all(spans):
        age = (np.datetime64(times[-1]) - np.datetime64(spans[0][1])) / np.timedelta64(1, "s")
        before.data = (before.data * np.float32(2 ** (-age / half_life))).clip(LIGHTEST)
    whole = before.maximum(added)
    if not half_life and (reading.weight_col or reading.event_weights):
        # A weight is log₂(1 + amount).
        both = before.minimum(added).astype(np.float64)
        larger = sparse.csr_array(whole * both.astype(bool))
        both.data = np.log2(1 + (np.exp2(both.data) - 1) / np.exp2(larger.data))
        whole = (whole + both).astype(np.float32)
    return Interactions(users, items, whole), [times[0], times[-1]] if times else None


def faded_weights(new: Interactions, facts: Mapping[str, Any]) -> NDArray[np.float32]:
    """A later log's weights under the half-life of the log that `facts` describe, if it has one.

    Ages count from the latest event of either. A log with no times is of now.
    """
    half_life = Reading.of(facts["options"]).half_life_seconds
    if not half_life or new.timeline is None:
        return new.matrix.data
    latest = new.timeline.latest
    now = max(latest.max(), np.datetime64(facts["time_span"][1], "us").astype(np.int64))
    if "half_life" in new.report.options:  # It has faded up to its own last event already.
        latest = latest.max(keepdims=True)
    weights = new.matrix.data * np.exp2((latest.astype(float) - now) / 1e6 / half_life)
    return np.asarray(weights.clip(LIGHTEST), np.float32)


def enlarged(matrix: sparse.csr_array, shape: tuple[int, int]) -> sparse.csr_array:
    """The matrix with empty rows and columns at its ends."""
    starts = np.pad(matrix.indptr, (0, shape[0] - matrix.shape[0]), "edge")
    return sparse.csr_array((matrix.data, matrix.indices, starts), shape)
