"""One run: find a length if none is given, then train on every pair."""

from collections.abc import Callable, Iterator
from typing import Any

from twinrec.data.interactions import Interactions
from twinrec.ranking.topk import Scores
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
        self.losses: list[float] = []
        self.learnt: dict[str, Scores] = {}  # Where to start if not afresh, and then the result.
        self.validation: dict[str, Any] | None = None

    def train(
        self, data: Interactions, watch: Callable[[Trainer], None] | None = None
    ) -> tuple[Scorer, ...]:
        if self.epochs is None:
            self._validate(data)
        fitted = self.recipe.fit_closed_forms(data.matrix)
        if self.recipe.encoder is None or self.epochs is None:
            self.epochs = None
            return fitted
        # From the start, so that giving these epochs repeats the model with no search.
        trainer = Trainer(self.recipe, data.matrix, self.hardware)
        if self.learnt:
            trainer.start_from(self.learnt)
        self.checkpoints.restore(trainer, "final")
        for _ in trainer.run(self.epochs, self.recipe.schedule.decay):
            self.checkpoints.after_step(trainer, "final")
            doing = f"epoch {trainer.epoch} of {self.epochs}"
            self.progress.step(doing, trainer.steps_left, or_more=False)
            if watch:
                watch(trainer)
        self.losses = trainer.record["losses"].tolist()
        trainer.adam.state.clear()  # Makes room for the copies below.
        self.learnt = trainer.learnt()
        return (trainer.vectors(with_messages=True), *fitted)

    def searching(
        self, search: Search, validation: Validation, fitted: tuple[Scorer, ...]
    ) -> Iterator[None]:
        """Add checks to `search` until it is over, pausing after each step."""
        if search.next_epoch is None:
            return
        trainer = Trainer(self.recipe, validation.matrix, self.hardware)
        self.checkpoints.restore(trainer, "search")
        while (epoch := search.next_epoch) is not None:
            checked = search.checks and f", {WATCHED} {search.checks[-1][WATCHED]:.4f}"
            planned = search.last_epoch + search.epochs
            # At a constant rate, noise hides the gains that a falling rate will bring. A mean of
            # the steps shows them.
            for _ in trainer.run(epoch, decay=False, average=self.recipe.schedule.decay):
                self.checkpoints.after_step(trainer, "search")
                doing = f"finding the length: epoch {trainer.epoch}{checked or ''}"
                self.progress.step(doing, planned * len(trainer.steps) - trainer.done, or_more=True)
                yield
            search.checks.append({"epoch": epoch, **validation.check((trainer.vectors(), *fitted))})

    def _validate(self, data: Interactions) -> None:
        validation = Validation(data, self.recipe)
        search = Search(self.recipe, validation.matrix.nnz, self.checkpoints.checks)
        if len(validation.users):
            fitted = self.recipe.fit_closed_forms(validation.matrix)
            if self.recipe.encoder is None:
                metrics = validation.check(fitted)
            else:
                for _ in self.searching(search, validation, fitted):
                    pass
                metrics = {key: value for key, value in search.best.items() if key != "epoch"}
            popular = validation.check((Popularity()(validation.matrix),))
            self.validation = validation.describe() | {
                "groups": metrics.pop("groups"),
                "metrics": metrics,
                "popular_groups": popular.pop("groups"),
                "popular": popular,
                "curve": [[check["epoch"], check[WATCHED]] for check in search.checks],
            }
        self.epochs = search.epochs
