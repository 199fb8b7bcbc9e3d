"""One run: find the settings that are left open, then train on every pair."""

import json
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from scipy import sparse

from twinrec.data.interactions import Interactions
from twinrec.data.trends import recent_counts
from twinrec.ranking.topk import Scores
from twinrec.recipes.blending import trending
from twinrec.recipes.recipe import Recipe
from twinrec.recipes.settings import decided, describe, with_settings
from twinrec.recommender.scorers import Prior, Scorer, Vectors
from twinrec.training.checkpoints import Checkpoints
from twinrec.training.choosing import Chooser
from twinrec.training.hardware import Hardware
from twinrec.training.length import WATCHED, Search, Validation, users_to_check
from twinrec.training.loop import Trainer
from twinrec.training.memory import require_memory
from twinrec.training.planning import Plan, Size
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
        self.recent: Scores | None = None  # Given for a log that has lost its times.
        self.validation: dict[str, Any] | None = None
        self.choice: dict[str, Any] | None = None  # What `auto` tried and chose.

    def train(
        self, data: Interactions, watch: Callable[[Trainer], None] | None = None
    ) -> tuple[Scorer, ...]:
        if self.recipe.auto:
            self._choose(data)
        elif self.epochs is None:
            self._validate(data)
        if self.recipe.blend and self.recent is None:
            self.recent = recent_counts(data)
        return trending(self._final(data, watch), self.recipe.blend, self.recent, data.matrix)

    def _final(
        self, data: Interactions, watch: Callable[[Trainer], None] | None
    ) -> tuple[Scorer, ...]:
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
        trainer.end()
        vectors = trainer.vectors(final=True)
        self.learnt = trainer.learnt()
        return (self.recipe.finished(vectors, data.matrix), *fitted)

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
            vectors = self.recipe.finished(trainer.vectors(), validation.matrix)
            # The first rank's users are a sample too, and every rank must decide alike.
            check = self.hardware.ranks.first(validation.check((vectors, *fitted)))
            search.checks.append({"epoch": epoch, **check})

    def _validate(self, data: Interactions) -> None:
        validation = Validation(
            data, self.recipe, users_to_check(data.matrix.nnz), self.hardware.device
        )
        ranks = self.hardware.ranks
        search = Search(
            self.recipe, sum(ranks.each(validation.matrix.nnz)), self.checkpoints.checks
        )
        if all(ranks.each(len(validation.users))):
            fitted = self.recipe.fit_closed_forms(validation.matrix)
            if self.recipe.encoder is None:
                metrics = validation.check(fitted)
            else:
                for _ in self.searching(search, validation, fitted):
                    pass
                metrics = {key: value for key, value in search.best.items() if key != "epoch"}
            curve = [[check["epoch"], check[WATCHED]] for check in search.checks]
            self._record(validation, metrics, curve)
        self.epochs = search.epochs

    def _choose(self, data: Interactions) -> None:
        """Replace the recipe with the one that `auto` settles on."""
        asked = self.recipe
        assert asked.auto
        plan = Plan.of(asked, Size.of(data.matrix))
        changes, checks = plan.wider, self.checkpoints.checks
        require_memory(with_settings(plan.start, changes), data.matrix, self.hardware.device)
        if plan.searching:
            validation = Validation(data.sample(plan.share, asked.seed), asked, plan.users)
            if len(validation.users):
                train = partial(self._train_candidate, validation.matrix)
                chooser = Chooser(plan, asked.auto.given, validation, checks, train)
                changes = chooser.run()
                self._record(validation, dict(chooser.best["metrics"]))
        self.recipe = with_settings(plan.start, changes)
        self.epochs = self.recipe.epochs
        self.choice = {
            "budget": plan.budget,
            "share": plan.share,
            "candidates": [{key: c[key] for key in ("change", "kept", WATCHED)} for c in checks],
            "settings": decided(self.recipe),
        }

    def _train_candidate(self, matrix: sparse.csr_array, recipe: Recipe, name: str) -> Vectors:
        assert recipe.epochs
        trainer, phase = Trainer(recipe, matrix, self.hardware), json.dumps(describe(recipe))
        self.checkpoints.restore(trainer, phase)
        for _ in trainer.run(recipe.epochs, recipe.schedule.decay):
            self.checkpoints.after_step(trainer, phase)
            self.progress.step(f"choosing settings: {name}", trainer.steps_left, or_more=True)
        return trainer.vectors()

    def _record(
        self, validation: Validation, metrics: dict[str, Any], curve: Iterable[Any] = ()
    ) -> None:
        popular = validation.check((Prior.of(validation.matrix),))
        self.validation = validation.describe() | {
            "groups": metrics.pop("groups"),
            "metrics": metrics,
            "popular_groups": popular.pop("groups"),
            "popular": popular,
            "curve": list(curve),
        }
