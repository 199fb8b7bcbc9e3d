"""`fit`: from a log to a `Recommender`."""

import os
import sys
import time
import zlib
from collections.abc import Callable
from typing import Any

from twinrec.data.catalog import read_catalog
from twinrec.data.options import Reading
from twinrec.data.reading import read, read_test
from twinrec.errors import TwinrecError
from twinrec.recipes.config import resolve
from twinrec.recipes.recipe import Recipe
from twinrec.recipes.settings import describe, settings
from twinrec.recommender.evaluation import HeldOut
from twinrec.recommender.model import Recommender
from twinrec.recommender.ranker import Ranker
from twinrec.recommender.storage import ModelFolder
from twinrec.training.checkpoints import Checkpoints
from twinrec.training.hardware import Hardware
from twinrec.training.loop import Trainer
from twinrec.training.memory import require_memory
from twinrec.training.progress import Progress
from twinrec.training.run import Run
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
        progress: Whether to show progress on standard error. By default, on a terminal.
        watch: Called after each step of the training on every row.
        **options: Settings such as `dim`, `epochs`, `seed`, `schedule` and `budget`, and options
            for reading the log such as `user_col`.
    """
    started = time.monotonic()
    reading = Reading.taken_from(options)
    recipe = resolve(model, config, options)
    hardware = Hardware.choose(device, precision)
    folder = None if out is None else ModelFolder(out)
    if folder:
        folder.require_writable()
    elif resume:
        raise TwinrecError("resume needs out, the folder that holds the checkpoint")

    # Every input is read first, so that a mistake in one does not cost a training run.
    data = read(log, **reading)
    facts = data.describe() | {"fingerprint": data.fingerprint()}
    held_out = catalog = None
    if test is not None:
        held_out = HeldOut(read_test(test, facts), data.user_ids, data.item_ids, data.matrix)
    if items is not None:
        catalog, has_row, _ = read_catalog(items, data.item_ids, facts, items_encoding)
        catalog, example = catalog[: len(data.item_ids)], data.item_ids.values[0]
        if not has_row[: len(catalog)].any():
            raise TwinrecError(f"--items has none of the log's items, such as {example!r}")
    if recipe.encoder:
        require_memory(recipe, data.matrix, hardware.device)

    identity = {"data": facts["fingerprint"], "model": recipe.name, "precision": precision}
    identity |= {each.key: each.value for each in settings(recipe)} | {"recipe": describe(recipe)}
    if recipe.auto and data.rows is not None:
        identity["row order"] = zlib.crc32(data.rows.data)  # It decides the validation part.
    checkpoints = Checkpoints(folder, identity, resume)
    bar = Progress(sys.stderr.isatty() if progress is None else progress)
    run = Run(recipe, hardware, checkpoints, bar)
    with hardware.in_use(threads):
        with checkpoints.catching_signals(), bar.showing():
            ranker = Ranker(data.matrix, run.train(data, watch))
        summary = {
            "epochs": run.epochs,
            "seconds": round(time.monotonic() - started, 2),
            "losses": run.losses,
            "device": str(hardware.device),
            "validation": run.validation,
            "auto": run.choice,
            **beside_popular(ranker, held_out),
        }
    about = describe(run.recipe), facts, summary
    trained = Recommender(
        data.user_ids, data.item_ids, ranker, *about, catalog, run.learnt, run.recent
    )
    if folder:
        trained.save(folder.path)
        checkpoints.clear()
    return trained
