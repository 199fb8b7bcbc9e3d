"""The one runner. A finished run is kept under a key of all that decides it, and never redone."""

import hashlib
import inspect
import json
import os
import secrets
import sys
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from filelock import FileLock

from twinrec.errors import TwinrecError
from twinrec.experiments.bench import Bench
from twinrec.experiments.probes import Probe, geometry, peak_memory
from twinrec.files import explaining_failure, write_text
from twinrec.ranking.metrics import CUTOFFS
from twinrec.ranking.topk import Lists, ranking_threads
from twinrec.recipes.recipe import Recipe
from twinrec.recipes.settings import describe, every_part
from twinrec.recommender.export import write_table
from twinrec.recommender.marking import Marked
from twinrec.recommender.model import load
from twinrec.recommender.scorers import Vectors
from twinrec.training.fitting import fit
from twinrec.training.hardware import Hardware

FORMAT_VERSION = 1
_COLUMNS = ("epochs", "seconds", "epoch_seconds", "memory_mb")


@dataclass(frozen=True)
class Outcome:
    """One model with one seed. Another system's lists have no seed."""

    seed: int | None
    facts: dict[str, Any]  # "metrics", "groups", times, and what the probe found.
    users: pl.DataFrame  # Each test user's metrics.


@dataclass
class Results:
    bench: Bench
    runs: dict[str, list[Outcome]] = field(default_factory=dict)  # By label.
    failed: dict[str, str] = field(default_factory=dict)  # The cause, by label and seed.

    def mean(self, label: str, key: str) -> float | None:
        """A metric or a fact, over the seeds."""
        values = [(run.facts | run.facts["metrics"]).get(key) for run in self.runs[label]]
        return None if None in values else float(np.mean(values))

    def frame(self) -> pl.DataFrame:
        """A row for each model and seed."""
        rows = [
            {"model": label, "seed": run.seed, **run.facts["metrics"]}
            | {key: run.facts.get(key) for key in _COLUMNS}
            | {"protocol": self.bench.identity["--protocol"]}
            for label, runs in self.runs.items()
            for run in runs
        ]
        return pl.DataFrame(rows, infer_schema_length=None)

    def per_user(self) -> pl.DataFrame:
        return pl.concat(
            run.users.select(
                pl.lit(label).alias("model"),
                pl.lit(run.seed, pl.Int64).alias("seed"),
                pl.all(),
                pl.lit(self.bench.identity["--protocol"]).alias("protocol"),
            )
            for label, runs in self.runs.items()
            for run in runs
        )


class Runner:
    """A study's runs are followed epoch by epoch, and a comparison's keep their models."""

    def __init__(
        self,
        bench: Bench,
        out: str | os.PathLike[str],
        is_study: bool,
        device: str,
        threads: int | None,
        progress: bool | None,
    ) -> None:
        self.bench = bench
        self.folder = Path(out).expanduser()
        self._is_study = is_study
        self._device = str(Hardware.choose(device).device)
        self._threads = threads
        self._progress = sys.stderr.isatty() if progress is None else progress
        self._claim(bench.identity | {"command": "reproduce" if is_study else "compare"})

    def run(self, recipes: Mapping[str, Recipe], seeds: int) -> Results:
        """Train each recipe with its own seed and the next ones. A failure loses no other run."""
        results = Results(self.bench)
        jobs = [
            (label, replace(recipe, seed=recipe.seed + number))
            for label, recipe in recipes.items()
            for number in range(seeds)
        ]
        for number, (label, recipe) in enumerate(jobs, 1):
            name = f"{label}, seed {recipe.seed}"
            try:
                outcome = self._outcome(label, recipe, f"[{number}/{len(jobs)}] {name}")
                results.runs.setdefault(label, []).append(outcome)
            except Exception as error:  # A user's own part may raise anything.
                kind = "" if isinstance(error, TwinrecError) else f"{type(error).__name__}: "
                results.failed[name] = kind + " ".join(str(error).split())
                self._say(f"[{number}/{len(jobs)}] {name}: failed")
        return results

    def score(self, lists: Lists) -> Outcome:
        test = self.bench.test
        marked = Marked(lists, test.users, test.relevant, self.bench.train.matrix)
        lengths = np.zeros(len(test.users), np.int64)
        np.maximum.at(lengths, lists.rows, lists.ranks)
        facts = {"without_list": int((lengths == 0).sum()), "longest_list": int(lengths.max())}
        return self._measured(marked, None, facts)

    def _outcome(self, label: str, recipe: Recipe, name: str) -> Outcome:
        stem = self.folder / "runs" / key_of(recipe)
        facts, users = stem.with_suffix(".json"), stem.with_suffix(".parquet")
        model = None if self._is_study else self.folder / "models" / label / str(recipe.seed)
        with FileLock(stem.with_suffix(".lock")):  # Several commands may share the folder.
            with suppress(OSError, ValueError, pl.exceptions.PolarsError):
                outcome = Outcome(
                    recipe.seed, json.loads(facts.read_bytes()), pl.read_parquet(users)
                )
                if model is None or load(model).summary == outcome.facts["summary"]:
                    self._say(f"{name}: finished earlier")
                    return outcome
            self._say(name)
            outcome = self._train(recipe, model)
            write_table([outcome.users], users)
            write_text(facts, json.dumps(outcome.facts))
        return outcome

    def _train(self, recipe: Recipe, folder: Path | None) -> Outcome:
        probe, started = Probe(self.bench, self._is_study), time.monotonic()
        with peak_memory(probe.found):
            model = fit(
                self.bench.train,
                recipe,
                device=self._device,
                threads=self._threads,
                progress=self._progress,
                watch=probe,
            )
        facts = probe.found | {"seconds": time.monotonic() - started - probe.seconds}
        epochs, ranker = probe.best or (model.summary["epochs"], model.ranker)
        facts |= {"epochs": epochs, "recipe": model.recipe, "summary": model.summary}
        if self._is_study and isinstance(vectors := ranker.scorers[0], Vectors):
            facts |= geometry(vectors, ranker.history)
        if folder:
            model.save(folder)
        with ranking_threads(self._threads):
            return self._measured(self.bench.test.mark(ranker), recipe.seed, facts)

    def _measured(self, marked: Marked, seed: int | None, facts: dict[str, Any]) -> Outcome:
        ids = self.bench.train.user_ids.take(self.bench.test.users, "user_id")
        users = pl.DataFrame({"user_id": ids, **marked.per_user(CUTOFFS)})
        facts |= {"metrics": marked.means(CUTOFFS), "groups": marked.groups()}
        return Outcome(seed, facts, users)

    def _claim(self, identity: dict[str, Any]) -> None:
        """Results of two splits must not mix, and a user's own files must not be replaced."""
        marker = self.folder / "runs" / "experiment.json"
        with explaining_failure(self.folder):
            if not marker.exists():
                if any(path != marker.parent for path in self.folder.rglob("*")):
                    raise TwinrecError(f"{self.folder} holds other files; choose a new folder")
                marker.parent.mkdir(parents=True, exist_ok=True)
                write_text(marker, json.dumps(identity | {"format_version": FORMAT_VERSION}))
            try:
                before = json.loads(marker.read_bytes())
            except ValueError:
                raise TwinrecError(f"{marker} is damaged; choose a new folder") from None
        if before["format_version"] > FORMAT_VERSION:
            raise TwinrecError(f"{self.folder} is from a newer twinrec; upgrade twinrec")
        if changed := [key for key in identity if before.get(key) != identity[key]]:
            raise TwinrecError(
                f"{self.folder} holds results for another {changed[0]}; choose a new folder"
            )

    def _say(self, line: str) -> None:
        if self._progress:
            print(line, file=sys.stderr, flush=True)


def key_of(recipe: Recipe, *others: Any) -> str:
    """A digest of the settings, and of the code of any part that is the user's own."""
    facts = [describe(replace(recipe, name="")), version("twinrec"), *others]
    facts += _own_sources(type(part) for part in every_part(recipe))
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]


def _own_sources(kinds: Iterable[type]) -> list[str]:
    sources = []
    for kind in kinds:
        if not kind.__module__.startswith("twinrec."):
            try:
                sources.append(Path(inspect.getfile(kind)).read_bytes().hex())
            except (OSError, TypeError):  # From a notebook: it may have changed.
                sources.append(secrets.token_hex())
    return sources


def require_seeds(seeds: int) -> None:
    if not isinstance(seeds, int) or not 1 <= seeds <= 1000:
        raise TwinrecError(f"seeds is a count from 1 to 1,000, not {seeds!r}")
