"""The commands that keep a model in service."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

import twinrec
from twinrec.cli.shared import Device, Flag, Folder, ManyIds, Options, Threads, app, given
from twinrec.cli.terminal import say


@app.command(sort_key=12)
def update(
    folder: Folder,
    log: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    /,
    *,
    out: Path,
    items: str | None = None,
    items_encoding: str | None = None,
    forget_user: ManyIds = None,
    epochs: int | None = None,
    config: Path | None = None,
    device: Device = "auto",
    threads: Threads = None,
    reading: Options = None,
) -> None:
    """Add new events, users and items to a model, and train on from it.

    Args:
        log: The events since the model was trained.
        out: The new model's folder, which may be the old one.
        items: Item columns. An item with no events is placed among those that share them.
        items_encoding: That file's encoding, if it is not the log's.
        forget_user: Remove this user's id, history and vector. May be repeated.
        epochs: By default they follow the share that is new. 0 only places the newcomers.
        config: The model's recipe, if it has a part of your own.
    """
    model = twinrec.update(
        folder,
        log,
        out=out,
        items=items,
        items_encoding=items_encoding,
        forget_users=forget_user or (),
        epochs=epochs,
        config=config,
        device=device,
        threads=threads,
        progress=True,
        **given(reading),
    )
    facts = model.summary["update"]
    lines = {
        "New pairs: {pairs:,}; users: {users:,}; items: {items:,}. Epochs trained: {epochs}.": log,
        "Took in the item columns. New items placed by them: {placed_items:,}.": items,
        "Left out, as they share no value with a known item: {unplaced_items:,}.": facts[
            "unplaced_items"
        ],
        "Users forgotten: {forgotten_users:,}.": forget_user,
    }
    for line in filter(lines.get, lines):
        say(line.format(**facts))
    if forget_user and folder.resolve() != out.resolve():
        say(f"{folder} still has them.")
    say(f"Saved to {out} after {facts['seconds']:.1f} s.")


@app.command(sort_key=13)
def export(folder: Folder, /, *, out: Path, format: Literal["parquet", "npy"] = "parquet") -> None:
    """Write the users' and the items' vectors, with their ids.

    Args:
        out: The folder for the files.
        format: Parquet, or NumPy arrays.
    """
    model = twinrec.load(folder)
    say(f"Wrote {', '.join(map(str, model.export(out, format)))}.")
    if left_out := model.left_out():
        say(left_out)


@app.command(sort_key=14)
def index(folder: Folder, /, *, recall: float = 0.97) -> None:
    """Add an approximate index to a model, for a large catalogue.

    Args:
        recall: The share of the exact top 10 to aim for.
    """
    model = twinrec.load(folder).with_index(recall)
    model.save(folder)
    assert model.index
    say(
        f"The index finds {model.index.recall:.1%} of the exact top 10, at "
        f"{model.index.speedup:.1f} times the speed. "
        + (
            "Use it with --approximate."
            if model.index.speedup > 1
            else "Exact search is quicker here."
        )
    )


@app.command(sort_key=15)
def serve(
    folder: Folder,
    /,
    *,
    port: int = 8000,
    host: str = "127.0.0.1",
    workers: int = 1,
    approximate: Flag = False,
) -> None:
    """Answer over HTTP, and pick up each new model in the folder.

    Args:
        port: The port to listen on.
        host: The address. Beyond loopback, TWINREC_API_KEY must hold a key for clients to send.
        workers: Processes, which share the model's arrays.
        approximate: Use the model's index, when it has one.
    """
    twinrec.serve(folder, host=host, port=port, workers=workers, approximate=approximate)
