"""All that a model holds, and how that maps to the parts of its folder."""

import os
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl
from scipy import sparse

from twinrec.data.ids import Ids
from twinrec.files import flat_toml, write_text
from twinrec.ranking.topk import Scores
from twinrec.recommender.index import Index
from twinrec.recommender.neighbours import Neighbours
from twinrec.recommender.polynomial import Polynomial
from twinrec.recommender.ranker import Mask, Ranker
from twinrec.recommender.scorers import Prior, Scorer, Vectors
from twinrec.recommender.storage import ModelFolder

TABLE = "table"  # In `learnt`: a row for each user, and then each item.
_HEADER = "What auto chose, for --config. Saving a model here replaces this file."
_SCORERS: dict[str, type[Scorer]] = {
    kind.__name__: kind for kind in (Vectors, Prior, Neighbours, Polynomial)
}


@dataclass(frozen=True, eq=False, repr=False)
class Contents:
    user_ids: Ids
    item_ids: Ids
    ranker: Ranker
    recipe: dict[str, Any]  # Every setting that it was trained with.
    data: dict[str, Any]  # Its log: counts, fingerprint, and how it was read.
    summary: dict[str, Any]  # Epochs, time, and metrics beside those of `popular`.
    catalog: pl.DataFrame | None = None  # The columns of `--items`, a row for each item.
    learnt: dict[str, Scores] = field(default_factory=dict)  # What an update trains on from.
    recent: Scores | None = None  # Each item's faded count of pairs, for an update's trends.
    placed: Mask | None = None  # The items that have no events, and are placed by their columns.
    index: Index | None = None

    @property
    def users(self) -> pl.Series:
        return self.user_ids.values.rename("user_id")

    @property
    def items(self) -> pl.Series:
        return self.item_ids.values.rename("item_id")

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a model folder. If this fails or is killed, a model that was there stays whole."""
        history = self.ranker.history
        parts: dict[str, Any] = {
            "users": self.users.to_frame(),
            "items": self.items.to_frame(),
            "history.starts": history.indptr,
            "history.items": history.indices,
            "history.weights": history.data,
            "catalog": self.catalog,
            "recent": self.recent,
            "placed": self.placed,
        }
        parts |= {f"learnt{number}": rows for number, rows in enumerate(self.learnt.values())}
        facts = {
            "recipe": self.recipe,
            "data": self.data,
            "summary": self.summary,
            "scorers": [
                {"type": type(scorer).__name__, **_taken_apart(scorer, f"scorer{number}", parts)}
                for number, scorer in enumerate(self.ranker.scorers)
            ],
            "learnt": list(self.learnt),
            "index": self.index and _taken_apart(self.index, "index", parts),
        }
        ModelFolder(folder).write(facts, {k: part for k, part in parts.items() if part is not None})
        self._write_recipe(ModelFolder(folder).recipe)

    def _write_recipe(self, path: Path) -> None:
        """A file that does not start as ours do is the user's own, and stays."""
        if path.exists() and not path.read_bytes().startswith(f"# {_HEADER}".encode()):
            return
        if choice := self.summary.get("auto"):
            start = {"model": "auto", "schedule": self.recipe["schedule"]["name"]}
            write_text(path, flat_toml(start | choice["settings"], _HEADER))
        else:
            path.unlink(missing_ok=True)

    @classmethod
    def read(cls, folder: str | os.PathLike[str], copies: Path | None = None) -> Self:
        facts, parts = ModelFolder(folder).read(copies)

        def arrays(owner: str) -> dict[str, Any]:
            names = (name.partition(".") for name in parts)
            return {key: parts[f"{owner}.{key}"] for head, _, key in names if head == owner}

        users, items = Ids(parts["users"].to_series()), Ids(parts["items"].to_series())
        cells = parts["history.weights"], parts["history.items"], parts["history.starts"]
        scorers = tuple(
            _SCORERS[values.pop("type")](**values, **arrays(f"scorer{number}"))
            for number, values in enumerate(facts["scorers"])
        )
        return cls(
            users,
            items,
            Ranker(sparse.csr_array(cells, (len(users), len(items))), scorers),
            facts["recipe"],
            facts["data"],
            facts["summary"],
            parts.get("catalog"),
            {name: parts[f"learnt{number}"] for number, name in enumerate(facts["learnt"])},
            parts.get("recent"),
            parts.get("placed"),
            facts["index"] and Index(**facts["index"], **arrays("index")),
        )


def _taken_apart(owner: Any, name: str, parts: dict[str, Any]) -> dict[str, Any]:
    """Add a dataclass's arrays to `parts`, and return its other fields."""
    values = {each.name: getattr(owner, each.name) for each in fields(owner)}
    arrays = [key for key, value in values.items() if isinstance(value, np.ndarray)]
    parts |= {f"{name}.{key}": values.pop(key) for key in arrays}
    return values
