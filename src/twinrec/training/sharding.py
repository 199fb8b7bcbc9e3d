"""A log among several ranks, and their models as one."""

import hashlib
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray
from scipy import sparse

from twinrec.data.codes import Shard, merge_ids
from twinrec.data.ids import Ids
from twinrec.data.interactions import Interactions, Report, degree_facts
from twinrec.data.reading import read_shard
from twinrec.errors import TwinrecError
from twinrec.nn.network import Encoder
from twinrec.nn.ranks import Ranks
from twinrec.ranking.topk import Scores
from twinrec.recipes.recipe import Recipe
from twinrec.recipes.settings import every_part
from twinrec.recommender.contents import TABLE
from twinrec.recommender.ranker import Ranker
from twinrec.recommender.scorers import Vectors
from twinrec.recommender.storage import ModelFolder

_NOT_IN_SHARDS = ("min_item", "half_life")  # Each depends on the other ranks' rows.
_BYTES_AT_ONCE = 1 << 26


def require_shardable(recipe: Recipe, reading: dict[str, Any]) -> None:
    encoders = [part for part in every_part(recipe) if isinstance(part, Encoder)]
    problem = None
    if recipe.closed_forms:
        problem = f"{recipe.name} needs the whole log in one process"
    elif not all(encoder.is_linear for encoder in encoders):
        problem = f"{recipe.name} has an encoder that is not linear, or that has dropout or noise"
    if problem:
        raise TwinrecError(f"{problem}; on several ranks train a linear one, such as twincl")
    if recipe.schedule.steps_per_epoch is None:
        raise TwinrecError("the paper's step is one batch; on several ranks use --schedule fast")
    if given := [name for name in _NOT_IN_SHARDS if reading.get(name)]:
        raise TwinrecError(
            f"--{given[0].replace('_', '-')} needs the whole log in one process; apply it to the "
            "log first, or train on one rank"
        )


def own_shard(log: Any, reading: dict[str, Any], ranks: Ranks) -> Interactions:
    """This rank's users and their pairs, with a column for each item of any rank."""
    data = read_shard(log, reading, Shard(ranks.rank, ranks.count))
    if len(set(ranks.each(pl.__version__))) > 1:  # Its hash deals out the users.
        raise TwinrecError("the ranks have different versions of Polars; install one on all")
    items = ranks.each(data.item_ids.values)
    ids, positions = merge_ids([each.cast(pl.String) for each in items])
    # Both lists of ids are in one order, so a row's columns stay sorted.
    cells = data.matrix.data, positions[ranks.rank][data.matrix.indices], data.matrix.indptr
    matrix = sparse.csr_array(cells, (len(data.user_ids), len(ids)))
    return replace(data, item_ids=_typed_as(items, ids), matrix=matrix)


def whole_facts(data: Interactions, ranks: Ranks) -> dict[str, Any]:
    """`describe` of the whole log, with a fingerprint."""
    facts: dict[str, Any] = data.describe() | {"fingerprint": data.fingerprint()}
    if ranks.count == 1:
        return facts
    per_user = np.concatenate(ranks.each(np.diff(data.matrix.indptr)))
    per_item = torch.tensor(np.bincount(data.matrix.indices, minlength=len(data.item_ids)))
    own = data.report, facts["time_span"], facts["fingerprint"]
    reports, spans, fingerprints = zip(*ranks.each(own), strict=True)
    times = sorted(time for span in spans for time in span or ())
    return facts | {
        **degree_facts(per_user, ranks.sum_(per_item).numpy()),
        **Report.of_shards(list(reports)).facts(),
        "time_span": [times[0], times[-1]] if times else None,
        "fingerprint": hashlib.sha256("".join(fingerprints).encode()).hexdigest(),
    }


def gathered(
    users: Ids, ranker: Ranker, learnt: dict[str, Scores], ranks: Ranks, folder: ModelFolder | None
) -> tuple[Ids, Ranker, dict[str, Scores]]:
    """The whole model on the first rank, mapped from files. Each other rank keeps its own part."""
    if ranks.count == 1:
        return users, ranker, learnt
    (vectors,), history, table = ranker.scorers, ranker.history, learnt[TABLE]
    assert isinstance(vectors, Vectors)
    place = None  # The system's temporary folder, which may be memory.
    if folder and not ranks.rank:
        (place := folder.store).mkdir(parents=True, exist_ok=True)
    stacked, ids = partial(_stacked, ranks=ranks, place=place), ranks.each(users.values)
    weights, items, lengths = map(stacked, (history.data, history.indices, np.diff(history.indptr)))
    rows, messages = map(stacked, (vectors.users, vectors.user_messages))
    table = stacked(table[: len(users)], tail=table[len(users) :])
    if ranks.rank:
        return users, ranker, learnt
    starts = np.append(0, lengths.cumsum(dtype=np.int64))
    starts = starts.astype(sparse.get_index_dtype(maxval=starts[-1]))
    history = sparse.csr_array((weights, items, starts), (len(lengths), history.shape[1]))
    users = _typed_as(ids, Ids(pl.concat(each.cast(pl.String) for each in ids)))
    scorer = replace(vectors, users=rows, user_messages=messages)
    return users, Ranker(history, (scorer,)), learnt | {TABLE: table}


def _stacked(
    rows: NDArray[Any], ranks: Ranks, place: Path | None, tail: NDArray[Any] | None = None
) -> NDArray[Any]:
    """On the first rank, every rank's rows and then `tail`."""
    lengths = ranks.each(len(rows))
    if not sum(lengths):
        return rows
    step = max(_BYTES_AT_ONCE // rows[:1].nbytes, 1)
    if ranks.rank:
        for part in torch.from_numpy(np.ascontiguousarray(rows)).split(step):
            ranks.to_first(ranks.rank, part)
        return rows
    with tempfile.TemporaryFile(dir=place) as file:  # The map outlives the name.
        rows.tofile(file)
        for source, length in enumerate(lengths[1:], 1):
            for start in range(0, length, step):
                received = np.empty((min(step, length - start), *rows.shape[1:]), rows.dtype)
                ranks.to_first(source, torch.from_numpy(received))
                received.tofile(file)
        if tail is not None:
            tail.tofile(file)
        file.flush()
        return np.asarray(np.memmap(file, rows.dtype, "r")).reshape(-1, *rows.shape[1:])


def _typed_as(parts: list[pl.Series], ids: Ids) -> Ids:
    """One rank's ids may all be numbers, and another's not."""
    dtypes = {part.dtype for part in parts}
    return ids.as_type(dtypes.pop()) if len(dtypes) == 1 else ids
