"""The trials of `tune`: what is searched, and how Optuna is asked and told."""

import math
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import optuna
import polars as pl
from optuna.distributions import BaseDistribution, FloatDistribution, IntDistribution
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import TrialState

from twinrec.errors import TwinrecError
from twinrec.nn import Around
from twinrec.recipes.recipe import Recipe
from twinrec.recipes.settings import find_setting, settings, with_settings
from twinrec.training.checkpoints import Checkpoints
from twinrec.training.hardware import Hardware
from twinrec.training.length import Search, Validation
from twinrec.training.loop import Trainer
from twinrec.training.progress import Progress
from twinrec.training.run import Run

_LENGTH_SHARE = 0.2  # Of the budget, so that the first trial has time to end.
_CHECKS = 4  # In a trial, evenly spaced, for the pruner.


def space(recipe: Recipe, fixed: Iterable[str] = ()) -> dict[str, BaseDistribution]:
    """Each declared range, widened to the recipe's own value. What is 0 is off, and stays off."""
    skipped = {find_setting(recipe, key).key for key in fixed}
    found: dict[str, BaseDistribution] = {}
    for each in settings(recipe):
        is_unused = recipe.encoder is None and each.route[0] != "closed_forms"
        # Adam does not see the scale of a loss, nor a ranking that of a score.
        is_scale = each.route == ("objectives" if recipe.encoder else "closed_forms", 0, "weight")
        if not each.search or not each.value or each.key in skipped or is_unused or is_scale:
            continue
        if isinstance(each.search, Around):
            low, high = each.value / each.search.factor, each.value * each.search.factor
        else:
            low, high = min(each.search.low, each.value), max(each.search.high, each.value)
        if each.is_whole:
            found[each.key] = IntDistribution(math.ceil(low), math.floor(high))
        else:
            found[each.key] = FloatDistribution(low, high, log=low > 0)
    return found


class Trials:
    """A trial trains as the final run would, falling rate and all, so its score is that model's."""

    def __init__(
        self,
        recipe: Recipe,
        fixed: Iterable[str],
        validation: Validation,
        hardware: Hardware,
        metric: str,
        visible: bool,
    ) -> None:
        self._recipe = recipe
        self._fixed = list(fixed)
        self._validation = validation
        self._hardware = hardware
        self._metric = metric
        self._visible = visible
        if not space(recipe, self._fixed) and (recipe.epochs or not recipe.encoder):
            raise TwinrecError(f"{recipe.name} has no setting left to tune")

    def open(self, journal: Path | None, name: str) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._study = optuna.create_study(
            storage=JournalStorage(JournalFileBackend(str(journal))) if journal else None,
            pruner=optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=2),
            study_name=name,
            direction="maximize",
            load_if_exists=True,
        )
        seed = (self._recipe.seed + len(self._study.trials)) % 2**32
        self._study.sampler = optuna.samplers.TPESampler(n_startup_trials=6, seed=seed)

    def run(self, started: float, budget: float, most: int | None) -> None:
        """Use the budget, less what earlier calls spent. A trial that it cuts is dropped."""
        study = self._study
        started -= study.user_attrs.get("seconds", 0)
        self._deadline = started + budget
        if self._recipe.encoder and not self._recipe.epochs:
            if not self._finished():
                self._find_length(started + budget * _LENGTH_SHARE)
            self._recipe = with_settings(self._recipe, {"epochs": study.user_attrs["epochs"]})
        ranges = space(self._recipe, self._fixed)
        if not self._finished():
            study.enqueue_trial({key: find_setting(self._recipe, key).value for key in ranges})
        while time.monotonic() < self._deadline and len(self._finished()) < (most or math.inf):
            self._try(study.ask(ranges))
            study.set_user_attr("seconds", time.monotonic() - started)

    def outcome(self) -> tuple[dict[str, Any], str]:
        """The best trial's settings, and a line about it."""
        trials = self._finished()
        if not any(trial.state == TrialState.COMPLETE for trial in trials):
            cause = trials[0].user_attrs["error"] if trials else "raise --budget"
            raise TwinrecError(f"no trial finished; {cause}")
        best, first = self._study.best_trial, trials[0]
        chosen = dict(best.params)
        if self._study.user_attrs.get("length_was_cut"):
            del chosen["epochs"]  # Training's own search will find a better one.
        pruned = sum(trial.state == TrialState.PRUNED for trial in trials)
        start = "" if first.value is None else f", from {first.value:.4f} at the start"
        return chosen, (
            f"The best of {len(trials)} trials ({pruned} pruned) has {self._metric} "
            f"{best.value:.4f} on validation data{start}."
        )

    def frame(self) -> pl.DataFrame:
        rows = [
            {"state": trial.state.name.lower(), self._metric: trial.value, **trial.params}
            for trial in self._finished()
        ]
        return pl.DataFrame(rows, infer_schema_length=None).with_row_index("trial", 1)

    def _finished(self) -> list[optuna.trial.FrozenTrial]:
        trials = self._study.get_trials(deepcopy=False)
        return [trial for trial in trials if trial.value is not None or "error" in trial.user_attrs]

    def _find_length(self, until: float) -> None:
        recipe, validation = self._recipe, self._validation
        search, bar = Search(recipe, validation.matrix.nnz, []), Progress(self._visible)
        run = Run(recipe, self._hardware, Checkpoints(None, {}, resume=False), bar)
        with bar.showing():
            for _ in run.searching(search, validation, recipe.fit_closed_forms(validation.matrix)):
                if time.monotonic() > (until if search.checks else self._deadline):
                    break
        self._study.set_user_attr("epochs", search.epochs)
        self._study.set_user_attr("length_was_cut", search.next_epoch is not None)

    def _try(self, trial: optuna.Trial) -> None:
        state, value, note = TrialState.FAIL, None, "out of time"
        try:
            for check, score in self._scores(with_settings(self._recipe, trial.params)):
                trial.report(score, check)
                note = f"{self._metric} {score:.4f}"
                if check == _CHECKS:
                    state, value = TrialState.COMPLETE, score
                elif trial.should_prune():
                    state, note = TrialState.PRUNED, f"pruned at {note}"
                    break
        except TwinrecError as error:  # Such as settings that diverge.
            trial.set_user_attr("error", note := str(error))
        self._study.tell(trial, value, state)
        if self._visible and (state != TrialState.FAIL or "error" in trial.user_attrs):
            left = max(self._deadline - time.monotonic(), 0)
            print(f"trial {len(self._finished())}: {note}; {left:.0f} s left", file=sys.stderr)

    def _scores(self, recipe: Recipe) -> Iterator[tuple[int, float]]:
        """Yield each check's number and score, and stop short when the time is up."""
        validation = self._validation
        fitted = recipe.fit_closed_forms(validation.matrix)
        if recipe.encoder is None or recipe.epochs is None:
            yield _CHECKS, validation.score(fitted, self._metric)
            return
        trainer, checked = Trainer(recipe, validation.matrix, self._hardware), 0
        for _ in trainer.run(recipe.epochs, recipe.schedule.decay):
            check = _CHECKS * trainer.done // (trainer.done + trainer.steps_left)
            if check > checked:
                checked = check
                vectors = recipe.finished(trainer.vectors(), validation.matrix)
                yield check, validation.score((vectors, *fitted), self._metric)
            if time.monotonic() > self._deadline:
                return
