"""Checkpoints, and stopping cleanly on a signal."""

import json
import secrets
import signal
import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from twinrec.errors import TwinrecError
from twinrec.files import PARTIAL, commit
from twinrec.nn.ranks import ALONE, Ranks
from twinrec.recommender.storage import ModelFolder
from twinrec.training.loop import Trainer

FORMAT_VERSION = 1
_AFRESH = "leave out --resume to start again"
_TIME_SHARE = 0.03
_FIRST_AFTER = 2.0  # Seconds. What a checkpoint costs is not known until one is written.


class Interrupted(KeyboardInterrupt):
    """Training was asked to stop, and has written a checkpoint."""


class Checkpoints:
    """The latest state of one run, which `identity` tells from every other. No folder, no files."""

    def __init__(
        self,
        folder: ModelFolder | None,
        identity: dict[str, Any],
        resume: bool,
        ranks: Ranks = ALONE,
    ) -> None:
        self.checks: list[dict[str, Any]] = []  # The search, so far.
        self._folder = folder
        self._identity = identity
        self._ranks = ranks
        self._position: dict[str, Any] = {}
        self._tensors: dict[str, Tensor] = {}
        self._due = time.monotonic() + _FIRST_AFTER
        self._stop = False
        self._count = 0
        self._run = ranks.first(secrets.token_hex(8))  # Tells its files from an earlier run's.
        if resume and folder:
            self._resume(folder)
        elif folder and ranks.count > 1:
            self.clear()  # An earlier run's files could outnumber this one's.

    def restore(self, trainer: Trainer, phase: str) -> None:
        if self._position.get("phase") == phase:
            trainer.restore(self._tensors, self._position["steps"])
            self._tensors = {}

    def after_step(self, trainer: Trainer, phase: str) -> None:
        if not self._folder:
            return
        stop, is_due = self._ranks.any(self._stop, time.monotonic() >= self._due)
        if stop or is_due:
            self._save(self._folder, trainer, phase)
        if stop:
            raise Interrupted

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        """Turn the first Ctrl-C or SIGTERM into a checkpoint after the step. A second one kills."""
        if not self._folder or threading.current_thread() is not threading.main_thread():
            yield
            return

        def stop(*_: object) -> None:
            if self._stop:
                raise KeyboardInterrupt
            self._stop = True

        before = {each: signal.signal(each, stop) for each in (signal.SIGINT, signal.SIGTERM)}
        try:
            yield
        finally:
            for each, handler in before.items():
                signal.signal(each, handler)

    def clear(self) -> None:
        self._ranks.each(None)  # Waits for the first rank to save the model.
        for path in self._folder.checkpoints() if self._folder else ():
            path.unlink(missing_ok=True)

    def _path(self, folder: ModelFolder, count: int) -> Path:
        """A rank writes two files in turn, since another may be killed before it has written."""
        if self._ranks.count == 1:
            return folder.checkpoint
        return folder.checkpoint.with_stem(f"checkpoint-{self._ranks.rank}-{count % 2}")

    def _save(self, folder: ModelFolder, trainer: Trainer, phase: str) -> None:
        start = time.monotonic()
        tensors = {name: tensor.cpu() for name, tensor in trainer.state().items()}
        facts = {
            "format_version": FORMAT_VERSION,
            "identity": self._identity,
            "checks": self.checks,
            "serial": [self._count + 1, self._run],
            "crc32": _checksums(tensors),
            "position": {"phase": phase, "steps": trainer.done},
        }
        partial = folder.store / f".checkpoint{PARTIAL}"
        with folder.writing():
            try:
                safetensors.torch.save_file(tensors, partial, {"twinrec": json.dumps(facts)})
            except safetensors.SafetensorError as error:
                raise OSError(error) from None
            commit(partial, self._path(folder, self._count + 1))
        self._count += 1
        self._due = start + (time.monotonic() - start) / _TIME_SHARE

    def _resume(self, folder: ModelFolder) -> None:
        """Take the latest checkpoint that every rank has."""
        own = {self._path(folder, count) for count in (0, 1)}
        # Other ranks' files are read too, so that another number of ranks is refused.
        present = {path: self._facts(path) for path in folder.checkpoints()}
        paths = {tuple(facts["serial"]): path for path, facts in present.items() if path in own}
        shared = set(paths).intersection(*self._ranks.each(set(paths)))
        if not shared:
            return
        path = paths[max(shared)]
        facts, self._count = present[path], max(shared)[0]
        with _reading(path) as file:
            self._tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if facts["crc32"] != _checksums(self._tensors):
            raise TwinrecError(f"{path} is damaged; {_AFRESH}")
        self.checks, self._position = facts["checks"], facts["position"]

    def _facts(self, path: Path) -> dict[str, Any]:
        with _reading(path) as file:
            facts: dict[str, Any] = json.loads(file.metadata()["twinrec"])
        if facts["format_version"] > FORMAT_VERSION:
            raise TwinrecError(f"{path} is from a newer twinrec; upgrade, or {_AFRESH}")
        for key, value in self._identity.items():
            if (before := facts["identity"].get(key)) != value:
                change = "other data" if key == "data" else f"{key} {before}, and not {value}"
                raise TwinrecError(f"the checkpoint in {path.parents[1]} has {change}; {_AFRESH}")
        return facts


@contextmanager
def _reading(path: Path) -> Iterator[Any]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            yield file
    except (safetensors.SafetensorError, OSError, ValueError, KeyError, TypeError):
        raise TwinrecError(f"{path} is damaged; {_AFRESH}") from None


def _checksums(tensors: dict[str, Tensor]) -> dict[str, int]:
    return {name: zlib.crc32(tensor.numpy().data) for name, tensor in tensors.items()}
