"""`Recommender`: a trained model, with raw ids at every edge."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from twinrec.data.catalog import title_column
from twinrec.data.ids import Ids, as_list
from twinrec.data.reading import read_test
from twinrec.errors import TwinrecError
from twinrec.ranking.metrics import CUTOFFS
from twinrec.ranking.topk import EXCLUDED, Lists, Positions, Scores, top_k
from twinrec.recommender.evaluation import HeldOut
from twinrec.recommender.ranker import Ranker
from twinrec.recommender.scorers import SCORERS, Vectors
from twinrec.recommender.storage import ModelFolder


@dataclass(frozen=True, eq=False, repr=False)
class Recommender:
    """What `fit` and `load` return. It never changes, so threads may share one."""

    user_ids: Ids
    item_ids: Ids
    ranker: Ranker
    recipe: dict[str, Any]  # Every setting that it was trained with.
    data: dict[str, Any]  # Its log: counts, fingerprint, and how it was read.
    summary: dict[str, Any]  # Epochs, time, and metrics beside those of `popular`.
    catalog: pl.DataFrame | None = None  # The columns of `--items`, a row for each item.

    def __repr__(self) -> str:
        sizes = f"{len(self.user_ids):,} users, {len(self.item_ids):,} items"
        return f"Recommender({self.recipe['name']}, {sizes})"

    @property
    def users(self) -> pl.Series:
        return self.user_ids.values.rename("user_id")

    @property
    def items(self) -> pl.Series:
        return self.item_ids.values.rename("item_id")

    def recommend(self, users: Any, k: int = 10) -> pl.DataFrame:
        """The k best unseen items for one user or each of many: user_id, item_id, rank, score."""
        positions = _require(self.user_ids, users, "user")
        return self._frame("user_id", self.user_ids, positions, self.ranker.rank(positions, k))

    def similar(self, items: Any, k: int = 10) -> pl.DataFrame:
        """The k nearest by cosine to one item or each of many: similar_to, item_id, rank, score."""
        vectors = next((each for each in self.ranker.scorers if isinstance(each, Vectors)), None)
        if vectors is None:
            raise TwinrecError(
                f"{self.recipe['name']} has no item vectors to compare; train twincl for that"
            )

        def cosines(queries: Positions, out: Scores) -> None:
            vectors.item_cosines(queries, out)
            out[np.arange(len(queries)), queries] = EXCLUDED

        positions = _require(self.item_ids, items, "item")
        lists = top_k(cosines, positions, len(self.item_ids), k)
        return self._frame("similar_to", self.item_ids, positions, lists)

    def seen(self, user: Any) -> pl.Series:
        """The items that a user had in training."""
        return self.items.gather(self.ranker.history[_require(self.user_ids, user, "user")].indices)

    def titles(self, items: Any) -> pl.Series:
        """Each item's title from `--items`, or its id if it has none."""
        positions = _require(self.item_ids, items, "item")
        ids = self.item_ids.take(positions, "title").cast(pl.String)
        if self.catalog is None or (column := title_column(self.catalog)) is None:
            return ids
        return self.catalog[column].gather(positions).fill_null(ids).rename("title")

    def evaluate(
        self, log: Any, k: int | Sequence[int] = CUTOFFS, *, repeats: bool = False, **options: Any
    ) -> dict[str, float]:
        """Metrics on a test log, such as `recall@20`, and counts of what was left out.

        The log is read as the training log was, unless `options` say otherwise. With `repeats`,
        lists keep seen items, and an item that a user has again is a hit.
        """
        return self.held_out(log, repeats, **options).evaluate(self.ranker, k)

    def held_out(self, log: Any, repeats: bool = False, **options: Any) -> HeldOut:
        """A test log, laid against this model's users and items."""
        test = read_test(log, self.data, **options)
        return HeldOut(test, self.user_ids, self.item_ids, self.ranker.history, repeats)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a model folder. If this fails or is killed, a model that was there stays whole."""
        history = self.ranker.history
        parts: dict[str, Any] = {
            "users": self.users.to_frame(),
            "items": self.items.to_frame(),
            "history.starts": history.indptr,
            "history.items": history.indices,
            "history.weights": history.data,
        }
        if self.catalog is not None:
            parts["catalog"] = self.catalog
        for number, scorer in enumerate(self.ranker.scorers):
            parts |= {f"scorer{number}.{f.name}": getattr(scorer, f.name) for f in fields(scorer)}
        scorers = [type(scorer).__name__ for scorer in self.ranker.scorers]
        facts = {"recipe": self.recipe, "data": self.data, "summary": self.summary}
        ModelFolder(folder).write(facts | {"scorers": scorers}, parts)

    def _frame(self, name: str, ids: Ids, queries: Positions, lists: Lists) -> pl.DataFrame:
        others = [
            self.item_ids.take(lists.items, "item_id"),
            pl.Series("rank", lists.ranks),
            pl.Series("score", lists.scores),
        ]
        return ids.take(queries[lists.rows], name).to_frame().hstack(others, in_place=True)


def load(folder: str | os.PathLike[str]) -> Recommender:
    """Open a saved model. Its arrays are memory-mapped, and none of it is run as code."""
    facts, parts = ModelFolder(folder).read()
    users, items = Ids(parts["users"].to_series()), Ids(parts["items"].to_series())
    cells = parts["history.weights"], parts["history.items"], parts["history.starts"]
    scorers = tuple(
        SCORERS[kind](*(parts[f"scorer{number}.{f.name}"] for f in fields(SCORERS[kind])))
        for number, kind in enumerate(facts["scorers"])
    )
    ranker = Ranker(sparse.csr_array(cells, (len(users), len(items))), scorers)
    return Recommender(
        users, items, ranker, facts["recipe"], facts["data"], facts["summary"], parts.get("catalog")
    )


def _require(ids: Ids, asked: Any, kind: str) -> Positions:
    asked = as_list(asked)
    positions = ids.find(asked)
    if -1 in positions.tolist():
        unknown = np.flatnonzero(positions < 0)
        others = f" and {len(unknown) - 1:,} more" if len(unknown) > 1 else ""
        raise TwinrecError(
            f"the model has no {kind} {str(asked[unknown[0]])!r}{others}; "
            f"its {kind} ids look like {str(ids.values[0])!r}"
        )
    return positions
