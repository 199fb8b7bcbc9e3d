"""`update`: add to a model, and train on from where it stood."""

import os
import sys
import time
from dataclasses import replace
from typing import Any

from twinrec.data.interactions import Interactions
from twinrec.errors import TwinrecError
from twinrec.nn.encoders import Layered
from twinrec.recipes.building import rebuild
from twinrec.recipes.config import resolve
from twinrec.recipes.recipe import Recipe
from twinrec.recipes.settings import describe, with_settings
from twinrec.recommender.growing import placed_by_columns
from twinrec.recommender.model import Recommender, load
from twinrec.recommender.ranker import Ranker
from twinrec.recommender.storage import ModelFolder
from twinrec.training.checkpoints import Checkpoints
from twinrec.training.hardware import Hardware
from twinrec.training.memory import require_memory
from twinrec.training.progress import Progress
from twinrec.training.run import Run

# An update's share of the first training's epochs and of its rate: the least, and for each unit
# of the pairs' share that is new.
_LEAST_EPOCHS, _EPOCHS_PER_NEW = 0.1, 2
_LEAST_RATE, _RATE_PER_NEW = 0.3, 2
_LEAST_STEPS = 8


def update(
    model: Recommender | str | os.PathLike[str],
    log: Any = None,
    *,
    out: str | os.PathLike[str] | None = None,
    items: Any = None,
    items_encoding: str | None = None,
    forget_users: Any = (),
    epochs: int | None = None,
    config: Recipe | str | os.PathLike[str] | None = None,
    device: str = "auto",
    threads: int | None = None,
    progress: bool | None = None,
    **reading: Any,
) -> Recommender:
    """Return the model with new events, users and items. Ids and the vector space stay.

    Args:
        model: A `Recommender`, or its folder.
        log: The events since the model was trained, read as its own log was.
        out: A folder to save to, which may be the model's own.
        items: Item columns. An item with no events is placed among those that share them.
        forget_users: Users to remove, with their history and vector.
        epochs: Passes over the old and the new pairs. By default they follow the share that is
            new. With 0, new users and items are only placed.
        config: The model's recipe, as a file or a `Recipe`, if it has a part of your own.
    """
    started = time.monotonic()
    if epochs is not None and (not isinstance(epochs, int) or epochs < 0):
        raise TwinrecError(f"epochs must be a whole number of 0 or more, not {epochs!r}")
    hardware, folder = Hardware.choose(device), None if out is None else ModelFolder(out)
    if folder:
        folder.require_writable()
    old = model if isinstance(model, Recommender) else load(model)
    trains = bool(old.learnt and (epochs or (epochs is None and log is not None)))
    if trains:  # Training makes every scorer anew, so there is no need to extend them.
        old = replace(old, ranker=Ranker(old.ranker.history, ()))
    new = old.extend(
        log, items=items, items_encoding=items_encoding, forget_users=forget_users, **reading
    )
    facts = new.summary["update"]
    if trains:
        recipe = _shortened(_recipe(old, config), new, epochs)
        bar = Progress(sys.stderr.isatty() if progress is None else progress)
        with hardware.in_use(threads), bar.showing():
            new = _trained_on(new, recipe, hardware, bar)
        part = recipe.schedule.epoch_share
        facts["epochs"] = recipe.epochs if part == 1 else round(part, 2)
    facts["seconds"] = round(time.monotonic() - started, 2)
    if folder:
        new.save(folder.path)
        if facts["forgotten_users"]:
            folder.remove_traces()
    return new


def _recipe(model: Recommender, config: Recipe | str | os.PathLike[str] | None) -> Recipe:
    if config is None:
        return rebuild(model.recipe)
    recipe = config if isinstance(config, Recipe) else resolve(None, config, {})
    kinds = [
        each and each["type"].rpartition(":")[2]
        for each in (describe(recipe.encoder), model.recipe["encoder"])
    ]
    if kinds[0] != kinds[1]:
        raise TwinrecError(f"the model's encoder is {kinds[1]}, and the recipe's is {kinds[0]}")
    return with_settings(replace(recipe, auto=None), {"dim": model.recipe["dim"]})


def _shortened(recipe: Recipe, model: Recommender, epochs: int | None) -> Recipe:
    """The first training's recipe, with the length and the rates that the news call for."""
    schedule, pairs = recipe.schedule, model.ranker.history.nnz
    new = model.summary["update"]["pairs"] / pairs
    first = model.summary["epochs"] * schedule.epoch_share
    length = epochs or first * min(max(_LEAST_EPOCHS, _EPOCHS_PER_NEW * new), 1)
    rate = min(max(_LEAST_RATE, _RATE_PER_NEW * new), 1)
    # With no layers, a pair that is not drawn has no effect. With them, it is in the graph.
    may_cut = (
        isinstance(encoder := recipe.encoder, Layered) and encoder.is_linear and encoder.layers
    )
    least = _LEAST_STEPS / len(replace(schedule, epoch_share=1).steps(pairs)) if may_cut else 1
    changes = {
        "epochs": max(round(length), 1),
        "seed": (recipe.seed + pairs) % 2**32,
        "schedule.epoch_share": min(max(length, least), 1),
        "schedule.decay": True,
        "schedule.learning_rate": schedule.learning_rate * rate,
        "schedule.weight_rate": schedule.weight_rate and schedule.weight_rate * rate,
    }
    return with_settings(recipe, changes)


def _trained_on(
    model: Recommender, recipe: Recipe, hardware: Hardware, bar: Progress
) -> Recommender:
    history = model.ranker.history
    require_memory(recipe, history, hardware.device)
    run = Run(recipe, hardware, Checkpoints(None, {}, resume=False), bar)
    run.learnt, run.recent = model.learnt, model.recent
    ranker = Ranker(history, run.train(Interactions(model.user_ids, model.item_ids, history)))
    ranker = ranker.completed()
    return placed_by_columns(replace(model, ranker=ranker, learnt=run.learnt))
