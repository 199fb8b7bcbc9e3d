"""`read`: from anything that holds a log to `Interactions`."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from twinrec.data.codes import WHOLE, Shard
from twinrec.data.events import Events
from twinrec.data.interactions import Interactions
from twinrec.data.names import is_column_name
from twinrec.data.options import Reading
from twinrec.data.pairs import distinct_pairs, k_core
from twinrec.data.public import PUBLIC, Part
from twinrec.data.sources import files, tables
from twinrec.data.splits import split
from twinrec.errors import TwinrecError

# These shape a training set. Applied to a test log, they would throw its events away.
_TRAINING_ONLY = ("min_user", "min_item", "half_life")
# These describe one file, and the next may come from elsewhere.
_FILE_FORM = {"encoding", "delimiter", "header", "layout", "decimal"}


def read(log: Any, **options: Any) -> Interactions:
    """Read a path, a public data set's training part, a frame or a SciPy matrix.

    `options` are the fields of `Reading`, such as `user_col` and `min_rating`.
    """
    return _read(log, "train", options, {})


def read_shard(log: Any, options: dict[str, Any], shard: Shard) -> Interactions:
    """Read the rows of some of the users, dropping the others' batch by batch."""
    if isinstance(log, Interactions) or (isinstance(log, str) and log == "-"):
        raise TwinrecError("each rank reads the log itself; give a path, a name or a frame")
    if isinstance(log, str) and log in PUBLIC and PUBLIC[log].is_unsplit:
        raise TwinrecError(f"{log} has no published split; write one with twinrec split first")
    return _read(log, "train", options, {}, shard)


def read_test(log: Any, training: Mapping[str, Any], **options: Any) -> Interactions:
    """Read a test log with the options in a training log's description, unless overridden."""
    skipped = (*_TRAINING_ONLY, *options)
    like = {name: value for name, value in training["options"].items() if name not in skipped}
    if like.keys() & _FILE_FORM and isinstance(log, str | os.PathLike) and _can_reread(log):
        # A file whose header names the user and the item speaks for itself.
        with suppress(TwinrecError):
            data = _read(log, "test", options, {k: like[k] for k in like.keys() - _FILE_FORM})
            names = [(role, data.report.columns[role]) for role in ("user", "item")]
            if data.report.has_header and all(
                is_column_name(name, role) or name == like.get(f"{role}_col")
                for role, name in names
            ):
                return data
    return _read(log, "test", options, like)


def _can_reread(log: str | os.PathLike[str]) -> bool:
    return log not in PUBLIC and all(path.is_file() for path in files(log))


def _read(
    log: Any, part: Part, options: dict[str, Any], like: dict[str, Any], shard: Shard = WHOLE
) -> Interactions:
    if isinstance(log, Interactions):
        if options:
            raise TwinrecError(f"the log is already read; pass {', '.join(options)} to read()")
        return log
    public = PUBLIC.get(log) if isinstance(log, str) else None
    source = public.fetch(log, part) if public else log
    reading = Reading.of(like | options | (public.options if public else {}))
    events = Events(tables(source, reading), reading, set(like), shard)
    if shard != WHOLE and len(events.user_ids) and not events.keep.any():
        raise TwinrecError(f"rank {shard.number} gets none of the log's users; use fewer ranks")
    if isinstance(log, str | os.PathLike) and log != "-":
        events.report.source = os.fspath(log)
    events.report.options = Reading.of(options).given() | events.named_options
    data = k_core(distinct_pairs(events), reading.min_user or 1, reading.min_item or 1).compact()
    # Only now, so that a skipped row such as a line of totals has no say in the ids' type.
    data = replace(
        data,
        user_ids=data.user_ids.as_type(events.id_type("user")),
        item_ids=data.item_ids.as_type(events.id_type("item")),
    )
    if public and shard == WHOLE:
        public.check_rows(log, part, data.report.rows)
        if public.is_unsplit:
            data = split(data, "random", test_size=0.2)[part == "test"]
    return data
