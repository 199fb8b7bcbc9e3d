"""One run: find a length if none is given, then train on every pair."""

from typing import Any

from scipy import sparse

from twinrec.data.interactions import Interactions
from twinrec.recipes.closed_form import Popularity
from twinrec.recipes.recipe import Recipe
from twinrec.recommender.scorers import Scorer
from twinrec.training.checkpoints import Checkpoints
from twinrec.training.hardware import Hardware
from twinrec.training.length import WATCHED, Search, Validation
from twinrec.training.loop import Trainer
from twinrec.training.progress import Progress


class Run:
    def __init__(
        self, recipe: Recipe, hardware: Hardware, checkpoints: Checkpoints, progress: Progress
    ) -> None:
        self.recipe = recipe
        self.hardware = hardware
        self.checkpoints = checkpoints
        self.progress = progress
        self.epochs = recipe.epochs
        self.validation: dict[str, Any] | None = None

    def train(self, data: Interactions) -> tuple[Scorer, ...]:
        if self.epochs is None:
            self._validate(data)
        fitted = self._closed_forms(data.matrix)
        if self.recipe.encoder is None or self.epochs is None:
            return fitted
        # From the start, so that giving these epochs repeats the model with no search.
        trainer = Trainer(self.recipe, data.matrix, self.hardware)
        self.checkpoints.restore(trainer, "final")
        steps = len(trainer.steps)
        for _ in trainer.run(self.epochs, self.recipe.schedule.decay):
            self.checkpoints.after_step(trainer, "final")
            doing = f"epoch {trainer.epoch} of {self.epochs}"
            self.progress.step(doing, self.epochs * steps - trainer.done, or_more=False)
        return (trainer.vectors(), *fitted)

    def _validate(self, data: Interactions) -> None:
        validation = Validation(data, self.recipe)
        search = Search(self.recipe, validation.matrix.nnz, self.checkpoints.checks)
        if len(validation.users):
            fitted = self._closed_forms(validation.matrix)
            if self.recipe.encoder is None:
                metrics = validation.metrics(fitted)
            else:
                self._search(search, validation, fitted)
                metrics = {key: value for key, value in search.best.items() if key != "epoch"}
            self.validation = validation.describe() | {
                "metrics": metrics,
                "popular": validation.metrics((Popularity()(validation.matrix),)),
                "curve": [[check["epoch"], check[WATCHED]] for check in search.checks],
            }
        self.epochs = search.epochs if self.recipe.encoder else None

    def _search(self, search: Search, validation: Validation, fitted: tuple[Scorer, ...]) -> None:
        if search.next_epoch is None:
            return
        trainer = Trainer(self.recipe, validation.matrix, self.hardware)
        self.checkpoints.restore(trainer, "search")
        while (epoch := search.next_epoch) is not None:
            checked = search.checks and f", {WATCHED} {search.checks[-1][WATCHED]:.4f}"
            planned = search.last_epoch + search.epochs
            for _ in trainer.run(epoch, decay=False):
                self.checkpoints.after_step(trainer, "search")
                doing = f"finding the length: epoch {trainer.epoch}{checked or ''}"
                self.progress.step(doing, planned * len(trainer.steps) - trainer.done, or_more=True)
            metrics = validation.metrics((trainer.vectors(), *fitted))
            search.checks.append({"epoch": epoch, **metrics})

    def _closed_forms(self, matrix: sparse.csr_array) -> tuple[Scorer, ...]:
        return tuple(form(matrix) for form in self.recipe.closed_forms)
