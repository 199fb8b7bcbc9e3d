"""What an experiment measures while a model trains."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import psutil
import torch
from scipy import sparse
from torch.linalg import vecdot, vector_norm

from twinrec.experiments.bench import Bench
from twinrec.nn import Twin
from twinrec.nn.losses import uniformity_of
from twinrec.nn.pairwise import unit
from twinrec.recipes.settings import every_part
from twinrec.recommender.ranker import Ranker
from twinrec.recommender.scorers import Vectors
from twinrec.training.loop import Trainer

_CURVE_USERS, _CURVE_POINTS = 2000, 12
_TWIN_ROWS, _TWIN_POINTS = 4096, 400


class Probe:
    """Watches the training on every row. What it sees on the test log never goes back into it."""

    def __init__(self, bench: Bench, follows: bool) -> None:
        self._bench = bench
        self._follows = follows
        self._test = bench.test if bench.picks_on_test else bench.test.sample(_CURVE_USERS)
        self._twin: torch.Tensor | None = None
        self._first_step = math.inf
        self._best_recall = -1.0
        self.seconds = 0.0  # Its own, which are not the model's.
        self.best: tuple[int, Ranker] | None = None  # The epoch, if the bench picks one.
        self.found: dict[str, Any] = {"curve": [], "twins": []}

    def __call__(self, trainer: Trainer) -> None:
        arrived = time.monotonic()
        self._first_step = min(self._first_step, arrived)
        per_epoch, total = len(trainer.steps), trainer.done + trainer.steps_left
        if trainer.done > 1:
            a_step = (arrived - self._first_step - self.seconds) / (trainer.done - 1)
            self.found["epoch_seconds"] = a_step * per_epoch
        if self._follows:
            self._compare_twins(trainer, math.ceil(total / _TWIN_POINTS))
            every = 1 if self._bench.picks_on_test else math.ceil(total / per_epoch / _CURVE_POINTS)
            if trainer.steps_left % (every * per_epoch) == 0:
                self._test_epoch(trainer)
        self.seconds += time.monotonic() - arrived

    def _test_epoch(self, trainer: Trainer) -> None:
        matrix = self._bench.train.matrix
        vectors = trainer.recipe.finished(trainer.vectors(final=True), matrix)
        ranker = Ranker(matrix, (vectors, *trainer.recipe.fit_closed_forms(matrix)))
        recall = self._test.evaluate(ranker, 20)["recall@20"]
        self.found["curve"].append([trainer.epoch, recall])
        if self._bench.picks_on_test and recall > self._best_recall:
            self._best_recall, self.best = recall, (trainer.epoch, ranker)

    def _compare_twins(self, trainer: Trainer, every: int) -> None:
        """Training needs no twin table under a linear encoder, so keep a sample of its rows."""
        twins = [part for part in every_part(trainer.recipe) if isinstance(part, Twin)]
        if not twins:
            return
        table = trainer.network.table.detach()
        rows = table[:: math.ceil(len(table) / _TWIN_ROWS)]
        if self._twin is None:
            self._twin = rows.clone()
            return
        self._twin.lerp_(rows, 1 - twins[0].momentum)
        if trainer.done % every == 0:
            cosine = vecdot(unit(rows), unit(self._twin)).mean().item()
            distance = vector_norm(rows - self._twin, dim=1).mean().item()
            self.found["twins"].append([trainer.done / len(trainer.steps), cosine, distance])


def geometry(vectors: Vectors, matrix: sparse.csr_array) -> dict[str, float]:
    """Alignment and uniformity as the loss has them, over eight batches of training pairs."""
    pairs = np.random.default_rng(0).integers(matrix.nnz, size=(8, 2048))
    rows = vectors.users[matrix.indptr.searchsorted(pairs, "right") - 1]
    users, items = (unit(torch.tensor(x)) for x in (rows, vectors.items[matrix.indices[pairs]]))
    spread = uniformity_of(users, torch.float32) + uniformity_of(items, torch.float32)
    return {
        "alignment": 2 - 2 * vecdot(users, items).mean().item(),
        "uniformity": spread.item() / 2,
    }


@contextmanager
def peak_memory(found: dict[str, Any]) -> Iterator[None]:
    """Set "memory_mb": the most that the process grew by, sampled every 20 ms."""
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss] * 2

    def sample() -> None:
        while not done.wait(0.02):
            sizes[1] = max(sizes[1], process.memory_info().rss)

    threading.Thread(target=sample, daemon=True).start()
    try:
        yield
    finally:
        done.set()
    found["memory_mb"] = (max(sizes[1], process.memory_info().rss) - sizes[0]) / 1e6
