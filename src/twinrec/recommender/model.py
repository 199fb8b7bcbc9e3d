"""`Recommender`: a trained model, with raw ids at every edge."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import polars as pl
from scipy import sparse

from twinrec.data.catalog import title_column
from twinrec.data.ids import Ids, as_list
from twinrec.data.reading import read_test
from twinrec.errors import IgnoredItems, TwinrecError, Unknown
from twinrec.ranking.metrics import CUTOFFS
from twinrec.ranking.topk import Lists, Positions, require_length
from twinrec.recommender.asking import Asked, ask
from twinrec.recommender.contents import Contents
from twinrec.recommender.evaluation import HeldOut
from twinrec.recommender.explaining import contributions
from twinrec.recommender.export import write_vectors
from twinrec.recommender.filters import Cap, matching
from twinrec.recommender.growing import extended
from twinrec.recommender.index import Index
from twinrec.recommender.neighbours import Neighbours
from twinrec.recommender.people import STRANGER, People
from twinrec.recommender.ranker import Mask, Ranker, nearest
from twinrec.recommender.scorers import Vectors

_SAMPLE_USERS = 500


class Answer(NamedTuple):
    """Lists before they are a frame."""

    asked: Asked
    lists: Lists
    ignored: int  # Unknown items among the histories and the candidates.


@dataclass(frozen=True, eq=False, repr=False)
class Recommender(Contents):
    """What `fit` and `load` return. It never changes, so threads may share one."""

    def __repr__(self) -> str:
        sizes = f"{len(self.user_ids):,} users, {len(self.item_ids):,} items"
        return f"Recommender({self.recipe['name']}, {sizes})"

    def recommend(
        self, users: Any = None, k: int | None = None, *, details: bool = False, **options: Any
    ) -> pl.DataFrame:
        """The k best items, by default 10, for each user: user_id, item_id, rank, score.

        Args:
            users: One id or many. An unknown user with no history gets the popular items.
            details: Add `source` and `ignored`, each user's count of unknown items. Without it,
                `source` is there only if some row may not be from the model.
            history: One person's items; or a frame, a `Path` or a dict with many people's. A known
                user's are added to their stored ones.
            allow, deny: Items that a list is limited to, and items that it never has.
            where: Conditions on item columns, as in "price<20" or {"category": "books"}.
            cap: The most items with one value of a column, as in {"category": 2}.
            keep_seen: Keep the items of the history.
            candidates: Rank these items, seen or not. By default k is all of them.
            approximate: Use the model's index.
        """
        asked, lists, ignored = answer = self.answer(users, k, **options)
        if ignored and not details:
            warnings.warn(IgnoredItems(ignored), stacklevel=2)
        frame = self._frame(self._ids_of(asked, lists.rows), "item_id", lists)
        if details or self.placed is not None or asked.people.is_blank.any():
            frame = frame.with_columns(source=pl.Series(self.sources(answer), dtype=pl.String))
        if details:
            counts = np.zeros(len(asked.ids), np.int64) if asked.ignored is None else asked.ignored
            frame = frame.with_columns(ignored=counts[lists.rows])
        return frame

    def answer(
        self,
        users: Any = None,
        k: int | None = None,
        *,
        history: Any = None,
        allow: Any = None,
        deny: Any = None,
        where: Any = None,
        cap: Any = None,
        keep_seen: bool = False,
        candidates: Any = None,
        approximate: bool = False,
    ) -> Answer:
        """`recommend`, in matrix positions."""
        asked = self._ask(users, history)
        ignored = 0 if asked.ignored is None else int(asked.ignored.sum())
        masks = [] if deny is None else [self._mask(deny)]
        if candidates is not None:
            candidates, keep_seen, approximate = as_list(candidates), True, False
            k = max(len(candidates), 1) if k is None else k
            ignored += int((self.item_ids.find(candidates) < 0).sum())
        masks += [~self._mask(only) for only in (allow, candidates) if only is not None]
        if where is not None and as_list(where):
            masks.append(~matching(self.catalog, where))
        denied = np.logical_or.reduce(masks) if masks else None
        rank: Any = self.ranker.rank
        if approximate:
            if self.index is None:
                raise TwinrecError("the model has no index; build one with twinrec index DIR")
            rank = partial(self.index.rank, self.ranker, self._vectors("an index"))
        k = require_length(10 if k is None else k)
        if cap is None:
            return Answer(asked, rank(asked.people, k, keep_seen, denied), ignored)

        def deep(rows: Positions, depth: int) -> Any:
            return rank(asked.people.take(rows), depth, keep_seen, denied)

        return Answer(
            asked, Cap.of(self.catalog, cap).lists(deep, len(asked.ids), k, denied), ignored
        )

    def sources(self, answer: Answer) -> list[str]:
        """For each entry: "model", "popular", or "columns" for an item placed by those alone."""
        kinds = answer.asked.people.is_blank[answer.lists.rows].astype(np.intp)
        if self.placed is not None:
            kinds[(kinds == 0) & self.placed[answer.lists.items]] = 2
        return [("model", "popular", "columns")[kind] for kind in kinds.tolist()]

    def explain(self, user: Any = None, item: Any = None, *, history: Any = None) -> pl.DataFrame:
        """An item's score in parts that add up to it, largest first: item_id, kind, contribution.

        A part of kind "history" is that of one item of the history. Any other has no item.
        """
        if item is None:
            raise TwinrecError("give the item to explain")
        asked, items = self._ask(user, history), self.item_ids.require(item, "item")
        if len(asked.ids) != 1 or len(items) != 1:
            raise TwinrecError("explain takes one user and one item")
        if asked.ignored is not None and asked.ignored[0]:
            warnings.warn(IgnoredItems(int(asked.ignored[0])), stacklevel=2)
        return contributions(self.ranker, asked.people, int(items[0]), self.items)

    def similar(self, items: Any, k: int = 10) -> pl.DataFrame:
        """The k nearest by cosine to one item or each of many: similar_to, item_id, rank, score.

        With neighbours and no vectors, it is the list for a history of that item alone.
        """
        asked = self.item_ids.require(items, "item")
        if all(isinstance(scorer, Neighbours) for scorer in self.ranker.scorers):
            alone = sparse.eye_array(len(self.item_ids), dtype=np.float32, format="csr")[asked]
            people = People(np.full(len(asked), STRANGER), self.ranker.history, alone)
            lists = self.ranker.rank(people, k)
        else:
            lists = nearest(self._vectors("similar").unit_items, asked, k)
        return self._frame(self.item_ids.take(asked[lists.rows], "similar_to"), "item_id", lists)

    def similar_users(self, users: Any, k: int = 10) -> pl.DataFrame:
        """The same for users: similar_to, user_id, rank, score."""
        asked, vectors = self.user_ids.require(users, "user"), self._vectors("similar users")
        lists = nearest(vectors.unit_users, asked, k)
        return self._frame(self.user_ids.take(asked[lists.rows], "similar_to"), "user_id", lists)

    def audience(self, items: Any, k: int = 10, *, keep_seen: bool = False) -> pl.DataFrame:
        """The k best users for an item who have not had it: item_id, user_id, rank, score."""
        asked = self.item_ids.require(items, "item")
        lists = self.ranker.rank_users(asked, k, keep_seen)
        return self._frame(self.item_ids.take(asked[lists.rows], "item_id"), "user_id", lists)

    def seen(self, user: Any) -> pl.Series:
        """The items that a user had in training."""
        return self.items.gather(self.ranker.history[self.user_ids.require(user, "user")].indices)

    def titles(self, items: Any) -> pl.Series:
        """Each item's title from `--items`, or its id if it has none."""
        return self._titles.gather(self.item_ids.require(items, "item"))

    def with_titles(self, frame: pl.DataFrame) -> pl.DataFrame:
        """The frame with a title after its `item_id`, if the model has titles."""
        if "item_id" not in frame or self._title_column is None:
            return frame
        places = pl.Series(self.item_ids.find(frame["item_id"])).set(
            frame["item_id"].is_null(), None
        )
        return frame.clone().insert_column(
            frame.columns.index("item_id") + 1, self._titles.gather(places)
        )

    def search(self, text: str, k: int = 10) -> pl.DataFrame:
        """The k most popular items whose id or title holds the text: item_id, title."""
        holds = self._searched.str.contains(text.lower(), literal=True).to_numpy()
        found = self.ranker.rank(np.array([STRANGER]), k, denied=~holds).items
        return pl.DataFrame([self.items.gather(found), self._titles.gather(found)])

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

    def extend(
        self,
        log: Any = None,
        *,
        items: Any = None,
        items_encoding: str | None = None,
        forget_users: Any = (),
        **options: Any,
    ) -> Self:
        """A model with new events, users and items placed at once. `twinrec.update` also trains.

        Args:
            log: The new events, read as the training log was unless `options` say otherwise.
            items: Item columns. An item with no events is placed among those that share them.
            forget_users: Users to remove, with their history and vector.
        """
        return extended(self, log, items, items_encoding, as_list(forget_users), options)

    def with_index(self, recall: float = 0.97) -> Self:
        """A model that can `recommend(approximate=True)`. Its `index.recall` is as measured."""
        return replace(self, index=Index.build(self.ranker, self._vectors("an index"), recall))

    def vectors(self, side: Literal["users", "items"]) -> pl.DataFrame:
        """Each id with its `vector`. Scores are their dot products, plus what `left_out` names."""
        if side not in ("users", "items"):
            raise TwinrecError(f"the side is users or items, not {side!r}")
        rows = getattr(self._vectors("export"), side)
        return pl.DataFrame([getattr(self, side), pl.Series("vector", rows)])

    def left_out(self) -> str | None:
        """In a sentence, what the vectors alone lack of this model's score, if anything."""
        vectors, (ranker, n_users) = self._vectors("export"), (self.ranker, len(self.user_ids))
        others = [scorer.name for scorer in ranker.scorers if scorer is not vectors]
        if not others:
            return None
        users = np.arange(0, n_users, -(-n_users // _SAMPLE_USERS))
        alone = Ranker(ranker.history, (vectors,)).rank(users, 10)
        return (
            f"The vectors leave out the rest of the model's score ({', '.join(others)}), and alone "
            f"they find {alone.share_of(ranker.rank(users, 10)):.0%} of its top 10."
        )

    def export(
        self, folder: str | os.PathLike[str], format: Literal["parquet", "npy"] = "parquet"
    ) -> list[Path]:
        """Write the users' and the items' vectors with their ids, and return the files."""
        return write_vectors([self.vectors("users"), self.vectors("items")], folder, format)

    def _ask(self, users: Any, history: Any) -> Asked:
        return ask(users, history, self.user_ids, self.item_ids, self.ranker.history, self.data)

    def _mask(self, items: Any) -> Mask:
        mask = np.zeros(len(self.item_ids) + 1, bool)  # An unknown item marks the spare.
        mask[self.item_ids.find(items)] = True
        return mask[:-1]

    def _vectors(self, purpose: str) -> Vectors:
        for scorer in self.ranker.scorers:
            if isinstance(scorer, Vectors):
                return scorer
        raise Unknown(f"{self.recipe['name']} has no vectors for {purpose}; train auto for that")

    def _ids_of(self, asked: Asked, rows: Positions) -> pl.Series:
        users = asked.people.users
        if STRANGER not in users:
            return self.user_ids.take(users[rows], "user_id")
        if asked.ids == [None]:
            return pl.Series("user_id", [None] * len(rows), self.user_ids.values.dtype)
        text = pl.Series(
            [None if each is None else str(each) for each in asked.ids], dtype=pl.String
        )
        return Ids(text).as_type(self.user_ids.values.dtype).values.gather(rows).rename("user_id")

    def _frame(self, first: pl.Series, name: str, lists: Lists) -> pl.DataFrame:
        ids = self.item_ids if name == "item_id" else self.user_ids
        others = [
            ids.take(lists.items, name),
            pl.Series("rank", lists.ranks),
            pl.Series("score", lists.scores),
        ]
        return first.to_frame().hstack(others, in_place=True)

    @cached_property
    def _title_column(self) -> str | None:
        return None if self.catalog is None else title_column(self.catalog)

    @cached_property
    def _titles(self) -> pl.Series:
        ids = self.items.cast(pl.String).rename("title")
        if self.catalog is None or (column := self._title_column) is None:
            return ids
        return self.catalog[column].replace("", None).fill_null(ids).rename("title")

    @cached_property
    def _searched(self) -> pl.Series:
        return (self.items.cast(pl.String) + "\n" + self._titles).str.to_lowercase()


def load(folder: str | os.PathLike[str]) -> Recommender:
    """Open a saved model. Its arrays are memory-mapped, and none of it is run as code."""
    return Recommender.read(folder)
