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
from twinrec.training.choosing import Changes, Chooser
from twinrec.training.hardware import Hardware
from twinrec.training.length import WATCHED, Search, Validation, users_to_check
from twinrec.training.loop import Trainer
from twinrec.training.memory import require_memory
from twinrec.training.planning import Plan, Size
from twinrec.training.progress import Progress

# Closed forms alone choose nothing on validation data, so a large log's figure is of a sample.
_MOST_PAIRS_TO_REPORT, _LEAST_SHARE = 1_500_000, 0.1
_NOT_BY_SAMPLE = "softmax.temperature", "epochs"  # Their best values follow a log's size.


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
        share = 1 if self.recipe.encoder else _MOST_PAIRS_TO_REPORT / data.matrix.nnz
        data = data.sample(share := min(max(share, _LEAST_SHARE), 1), self.recipe.seed)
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
            self._record(validation, share, metrics, curve)
        self.epochs = search.epochs

    def _choose(self, data: Interactions) -> None:
        """Replace the recipe with the one that `auto` settles on."""
        asked = self.recipe
        assert asked.auto
        plan = Plan.of(asked, Size.of(data.matrix))
        changes, checks = plan.wider, self.checkpoints.checks
        require_memory(with_settings(plan.start, changes), data.matrix, self.hardware.device)
        sampled = 0
        if plan.searching:
            proposal, sampled = self._proposal(plan, data) if plan.sampling else ({}, 0)
            if chooser := self._chooser(plan, data, sampled):
                changes = chooser.run(proposal)
                self._record(chooser.validation, 1, dict(chooser.best["metrics"]))
        self.recipe = with_settings(plan.start, changes)
        self.epochs = self.recipe.epochs
        self.choice = {
            "budget": plan.budget,
            "is_too_small": not plan.searching and not asked.epochs,
            "candidates": [
                {key: check[key] for key in ("change", "kept", WATCHED)}
                | {"share": plan.share if number < sampled else 1}
                for number, check in enumerate(checks)
            ],
            "settings": decided(self.recipe),
        }

    def _proposal(self, plan: Plan, data: Interactions) -> tuple[Changes, int]:
        """What a search on a sample changes, and its number of candidates."""
        items = int(Size.of(data.matrix).sampled(plan.share).items)
        sample = data.sample(plan.share, self.recipe.seed).most_popular(items)
        if not (chooser := self._chooser(plan.on_the_sample(), sample, fixed=_NOT_BY_SAMPLE)):
            return {}, 0
        chooser.run({})
        return chooser.best["changes"], chooser.count

    def _chooser(
        self, plan: Plan, data: Interactions, earlier: int = 0, fixed: tuple[str, ...] = ()
    ) -> Chooser | None:
        """None, if the log has nothing to hold out."""
        assert self.recipe.auto
        validation = Validation(data, self.recipe, plan.users)
        if not len(validation.users):
            return None
        train, given = partial(self._train_candidate, validation.matrix), self.recipe.auto.given
        return Chooser(plan, given + fixed, validation, self.checkpoints.checks, train, earlier)

    def _train_candidate(self, matrix: sparse.csr_array, recipe: Recipe, name: str) -> Vectors:
        assert recipe.epochs
        trainer = Trainer(recipe, matrix, self.hardware)
        phase = json.dumps([matrix.nnz, describe(recipe)])
        self.checkpoints.restore(trainer, phase)
        for _ in trainer.run(recipe.epochs, recipe.schedule.decay):
            self.checkpoints.after_step(trainer, phase)
            self.progress.step(f"choosing settings: {name}", trainer.steps_left, or_more=True)
        return trainer.vectors()

    def _record(
        self,
        validation: Validation,
        share: float,
        metrics: dict[str, Any],
        curve: Iterable[Any] = (),
    ) -> None:
        popular = validation.check((Prior.of(validation.matrix),))
        self.validation = validation.describe() | {
            "share": share,
            "groups": metrics.pop("groups"),
            "metrics": metrics,
            "popular_groups": popular.pop("groups"),
            "popular": popular,
            "curve": list(curve),
        }
