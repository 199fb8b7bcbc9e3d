"""`fit`: from a log to a `Recommender`."""

import os
import sys
import time
import zlib
from collections.abc import Callable
from typing import Any

import polars as pl

from twinrec.data.catalog import read_catalog
from twinrec.data.interactions import Interactions
from twinrec.data.options import Reading
from twinrec.data.reading import read, read_test
from twinrec.errors import TwinrecError
from twinrec.nn.ranks import ALONE, Ranks
from twinrec.recipes.config import resolve
from twinrec.recipes.presets import DEFAULT_MODEL, PAPER_MODEL
from twinrec.recipes.recipe import Recipe
from twinrec.recipes.settings import describe, settings
from twinrec.recommender.evaluation import HeldOut
from twinrec.recommender.model import Recommender
from twinrec.recommender.ranker import Ranker
from twinrec.recommender.storage import ModelFolder
from twinrec.training.checkpoints import Checkpoints
from twinrec.training.device_ranking import ranker_on
from twinrec.training.hardware import Hardware
from twinrec.training.loop import Trainer
from twinrec.training.memory import require_memory
from twinrec.training.progress import Progress
from twinrec.training.run import Run
from twinrec.training.sharding import gathered, own_shard, require_shardable, whole_facts
from twinrec.training.summary import beside_popular


def fit(
    log: Any,
    model: str | Recipe | None = None,
    *,
    config: str | os.PathLike[str] | None = None,
    test: Any = None,
    items: Any = None,
    items_encoding: str | None = None,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    device: str = "auto",
    precision: str = "auto",
    threads: int | None = None,
    distributed: bool = False,
    progress: bool | None = None,
    watch: Callable[[Trainer], None] | None = None,
    **options: Any,
) -> Recommender:
    """Train a model on a log.

    Args:
        log: A path, a public data set's name, a frame, a SciPy matrix or `Interactions`.
        model: A preset's name, by default "auto", or a `Recipe`.
        config: A TOML file of settings.
        test: A log to report metrics on, in `summary`. It has no effect on the model.
        items: A file or frame of titles and other item columns, to keep with the model.
        items_encoding: That file's encoding, if it is not the log's.
        out: A folder to write checkpoints to, and at the end the model.
        resume: Go on from the checkpoint in `out`, if there is one.
        device: "cpu", "cuda" or "cuda:N". By default, CUDA when there is a card.
        precision: "float32" keeps every product in float32, and is slower.
        threads: CPU threads. By default, one for each core.
        distributed: Under torchrun, share the users among its ranks. The first rank saves and
            returns the whole model, and each other returns that of its own users.
        progress: Whether to show progress on standard error. By default, on a terminal.
        watch: Called after each step of the training on every row.
        **options: Settings such as `dim`, `epochs`, `seed`, `schedule` and `budget`, and options
            for reading the log such as `user_col`.
    """
    started = time.monotonic()
    reading = Reading.taken_from(options)
    ranks = Ranks.of_torchrun() if distributed else ALONE
    recipe = resolve(model, config, options, default=default_model(ranks, options))
    hardware = Hardware.choose(device, precision, ranks)
    folder = None if out is None else ModelFolder(out)
    if folder:
        folder.require_writable()
    elif resume:
        raise TwinrecError("resume needs out, the folder that holds the checkpoint")
    if ranks.count > 1:
        require_shardable(recipe, reading)

    with ranks.joined(hardware.device):
        # Every input is read first, so that a mistake in one does not cost a training run.
        data = read(log, **reading) if ranks.count == 1 else own_shard(log, reading, ranks)
        facts = whole_facts(data, ranks)
        test = None if test is None else read_test(test, facts)
        held_out = None if test is None else _held_out(test, data, ranks)
        catalog = None if items is None else _catalog(items, items_encoding, data, facts)
        if recipe.encoder:
            require_memory(recipe, data.matrix, hardware.device)

        identity = _identity(recipe, data, facts["fingerprint"], precision, ranks)
        checkpoints = Checkpoints(folder, identity, resume, ranks)
        bar = Progress(not ranks.rank and (sys.stderr.isatty() if progress is None else progress))
        run = Run(recipe, hardware, checkpoints, bar)
        with hardware.in_use(threads):
            with checkpoints.catching_signals(), bar.showing():
                ranker = Ranker(data.matrix, run.train(data, watch))
            users, ranker, learnt = gathered(data.user_ids, ranker, run.learnt, ranks, folder)
            run.learnt, ranker = {}, ranker.completed()
            if test is not None and users is not data.user_ids:  # Now with every rank's users.
                held_out = HeldOut(test, users, data.item_ids, ranker.history)
            summary = {
                "epochs": run.epochs,
                "seconds": round(time.monotonic() - started, 2),
                "losses": run.losses,
                "device": str(hardware.device) + f", {ranks.count} ranks" * (ranks.count > 1),
                "validation": run.validation,
                "auto": run.choice,
                **beside_popular(
                    ranker_on(hardware.device, ranker.history, ranker.scorers),
                    None if ranks.rank else held_out,
                ),
            }
        about = describe(run.recipe), facts, summary
        trained = Recommender(users, data.item_ids, ranker, *about, catalog, learnt, run.recent)
        if folder and not ranks.rank:
            trained.save(folder.path)
        checkpoints.clear()
    return trained


def default_model(ranks: Ranks, changes: dict[str, Any]) -> str:
    """A budget asks for `auto`, which several ranks then refuse by name."""
    return DEFAULT_MODEL if ranks.count == 1 or "budget" in changes else PAPER_MODEL


def _held_out(test: Interactions, data: Interactions, ranks: Ranks) -> HeldOut | None:
    """This rank's part of a test log. One in which no rank has anything is refused."""
    own, problem = None, None
    try:
        own = HeldOut(test, data.user_ids, data.item_ids, data.matrix)
    except TwinrecError as error:
        problem = error
    if all(ranks.each(own is None)) and problem:
        raise problem
    return own


def _catalog(items: Any, encoding: str | None, data: Interactions, facts: Any) -> pl.DataFrame:
    catalog, has_row, _ = read_catalog(items, data.item_ids, facts, encoding)
    catalog, example = catalog[: len(data.item_ids)], data.item_ids.values[0]
    if not has_row[: len(catalog)].any():
        raise TwinrecError(f"--items has none of the log's items, such as {example!r}")
    return catalog


def _identity(
    recipe: Recipe, data: Interactions, fingerprint: str, precision: str, ranks: Ranks
) -> dict[str, Any]:
    """All that a checkpoint must share with the run that goes on from it."""
    identity = {"ranks": ranks.count, "data": fingerprint, "model": recipe.name}
    identity |= {each.key: each.value for each in settings(recipe)}
    if recipe.auto and data.rows is not None:
        identity["row order"] = zlib.crc32(data.rows.data)  # It decides the validation part.
    return identity | {"precision": precision, "recipe": describe(recipe)}
