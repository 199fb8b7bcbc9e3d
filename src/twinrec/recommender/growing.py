"""Changing who and what a model knows, with no training."""

from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import polars as pl
from scipy import sparse

from twinrec.data.catalog import read_catalog
from twinrec.data.ids import Ids
from twinrec.data.interactions import Interactions
from twinrec.data.merging import enlarged, merged
from twinrec.data.reading import read_test
from twinrec.data.trends import pairs_since, with_news
from twinrec.errors import TwinrecError
from twinrec.recommender.contents import TABLE, Contents
from twinrec.recommender.filters import groups_of, holds_values
from twinrec.recommender.ranker import Mask, Ranker
from twinrec.recommender.scorers import Mix, Vectors

_Model = TypeVar("_Model", bound=Contents)


def extended(
    model: _Model,
    log: Any,
    items: Any,
    encoding: str | None,
    forgotten: list[Any],
    reading: dict[str, Any],
) -> _Model:
    """Old ids keep their order, and new ones follow. An index would be stale, and is dropped."""
    if log is None and items is None and not forgotten:
        raise TwinrecError("nothing to add or remove; give a log, --items or --forget-user")
    old, pairs = model, model.ranker.history.nnz
    counts = {"pairs": 0, "users": 0, "items": 0, "placed_items": 0, "unplaced_items": 0}
    if log is not None:
        if given := reading.keys() & {"min_user", "min_item", "half_life"}:
            raise TwinrecError(
                f"an update cannot change --{given.pop().replace('_', '-')}; train anew"
            )
        model = _with_events(model, read_test(log, model.data, **reading))
        counts["pairs"] = model.ranker.history.nnz - pairs
        counts["users"] = len(model.user_ids) - len(old.user_ids)
        counts["items"] = len(model.item_ids) - len(old.item_ids)
    if forgotten:
        model = _without_users(model, forgotten)
    if items is not None:
        model, counts["placed_items"], counts["unplaced_items"] = _with_catalog(
            model, items, encoding
        )
    history = model.ranker.history
    data = Interactions(model.user_ids, model.item_ids, history)
    sizes = {key: value for key, value in data.describe().items() if key in _SIZES}
    update = counts | {"forgotten_users": len(set(map(str, forgotten))), "epochs": 0}
    return replace(
        placed_by_columns(model),
        data=model.data | sizes | {"fingerprint": data.fingerprint()},
        summary=model.summary | {"update": update},
        index=None,
    )


_SIZES = ("users", "items", "pairs", "density", "items_per_user", "users_per_item")


def placed_by_columns(model: _Model) -> _Model:
    """Put each item that has no events among the items that share its columns."""
    has_none = _has_no_events(model)
    if model.catalog is None or not has_none.any():
        return replace(model, placed=None)
    positions, mix = np.flatnonzero(has_none), _mix(model.catalog, has_none)
    scorers = tuple(
        each.with_items_at(positions, mix) if isinstance(each, Vectors) else each
        for each in model.ranker.scorers
    )
    return replace(model, ranker=Ranker(model.ranker.history, scorers), placed=has_none)


def _with_events(model: _Model, new: Interactions) -> _Model:
    old = Interactions(model.user_ids, model.item_ids, model.ranker.history)
    whole, span = merged(old, model.data, new)
    grown = _grown(model, whole.user_ids, whole.item_ids, whole.matrix)
    if grown.recent is not None:
        news = np.zeros(len(whole.item_ids))
        news[whole.item_ids.find(new.item_ids.values)] = pairs_since(
            new, model.data["time_span"][1]
        )
        grown = replace(grown, recent=with_news(grown.recent, news, whole.matrix.nnz))
    return replace(grown, data=model.data | {"time_span": span})


def _grown(model: _Model, users: Ids, items: Ids, history: sparse.csr_array) -> _Model:
    before = model.ranker.history
    scorers = tuple(scorer.extended(before, history) for scorer in model.ranker.scorers)
    catalog, learnt = model.catalog, dict(model.learnt)
    if catalog is not None:
        catalog = pl.concat([catalog, catalog.clear(len(items) - len(catalog))])
    if TABLE in learnt:
        ends = [before.shape[0], sum(before.shape)]
        places = np.repeat(ends, np.subtract(history.shape, before.shape))
        learnt[TABLE] = np.insert(learnt[TABLE], places, 0, axis=0)
    if model.recent is not None:
        model = replace(model, recent=np.pad(model.recent, (0, len(items) - before.shape[1])))
    ranker = Ranker(history, scorers)
    return replace(
        model, user_ids=users, item_ids=items, ranker=ranker, catalog=catalog, learnt=learnt
    )


def _without_users(model: _Model, forgotten: list[Any]) -> _Model:
    """An item that only they had goes too, since its vector is made of theirs."""
    keep = np.ones(len(model.user_ids), bool)
    keep[model.user_ids.require(forgotten, "user")] = False
    if not keep.any():
        raise TwinrecError("that would leave the model with no user; delete its folder instead")
    history = model.ranker.history[np.flatnonzero(keep)]
    kept_items = _has_no_events(model)
    kept_items[history.indices] = True
    users, items = np.flatnonzero(keep), np.flatnonzero(kept_items)
    learnt = dict(model.learnt)
    if TABLE in learnt:
        learnt[TABLE] = learnt[TABLE][np.append(keep, kept_items)]
    scorers = tuple(
        scorer.keeping(model.ranker.history, users, items) for scorer in model.ranker.scorers
    )
    return replace(
        model,
        user_ids=Ids(model.user_ids.values.gather(users)),
        item_ids=Ids(model.item_ids.values.gather(items)),
        ranker=Ranker(history[:, items], scorers),
        catalog=None if model.catalog is None else model.catalog[items],
        recent=None if model.recent is None else model.recent[items],
        learnt=learnt,
    )


def _with_catalog(model: _Model, source: Any, encoding: str | None) -> tuple[_Model, int, int]:
    """Also return the numbers of unknown items that were added, and that share nothing."""
    rows, has_row, others = read_catalog(source, model.item_ids, model.data, encoding)
    known = len(model.item_ids)
    catalog = rows if model.catalog is None else _overlaid(model.catalog, rows, has_row)
    is_new = np.arange(len(catalog)) >= known
    has_none = np.append(_has_no_events(model), np.ones(len(others), bool))
    shares = np.diff(_mix(catalog, has_none)[0].indptr)[is_new[has_none]] > 0
    items = model.item_ids.extended(others.filter(shares))
    history = enlarged(model.ranker.history, (len(model.user_ids), len(items)))
    catalog = catalog.filter(np.append(np.ones(known, bool), shares))
    grown = replace(_grown(model, model.user_ids, items, history), catalog=catalog)
    return grown, int(shares.sum()), int((~shares).sum())


def _overlaid(old: pl.DataFrame, new: pl.DataFrame, has_row: Mask) -> pl.DataFrame:
    """An item that the new file has takes its cells, and keeps those of the columns it lacks."""
    old = pl.concat([old, old.clear(len(new) - len(old))])
    return old.with_columns(
        pl.when(pl.Series(has_row)).then(cells).otherwise(cells.name).alias(cells.name)
        if cells.name in old.columns
        else cells
        for cells in new
    )


def _has_no_events(model: Contents) -> Mask:
    return np.equal(np.bincount(model.ranker.history.indices, minlength=len(model.item_ids)), 0)


def _mix(catalog: pl.DataFrame, has_none: Mask) -> Mix:
    """A group is the items with one value in one column. A smaller group weighs more."""
    blocks: list[sparse.csr_array] = []
    for cells in catalog:
        if holds_values(cells):
            groups = groups_of(cells)
            places = np.arange(len(groups) + 1)
            blocks.append(
                sparse.csr_array((np.ones(len(groups), np.float32), groups, places))[:, 1:]
            )
    members = sparse.hstack(blocks or [sparse.csr_array((len(catalog), 0))], format="csr")
    known = sparse.csr_array(members * ~has_none[:, None])
    sizes = known.sum(axis=0)
    rarity = np.where(sizes > 0, np.log((~has_none).sum() / sizes.clip(1)) + 0.01, 0)
    weights = sparse.csr_array(members[np.flatnonzero(has_none)] * rarity)
    weights.eliminate_zeros()
    weights = sparse.csr_array(weights / weights.sum(axis=1).clip(1e-9)[:, None])
    return weights, sparse.csr_array((known / sizes.clip(1)).T)
