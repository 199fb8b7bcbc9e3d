"""Checkpoints, and stopping cleanly on a signal."""

import json
import signal
import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from twinrec.errors import TwinrecError
from twinrec.files import PARTIAL, commit
from twinrec.recommender.storage import ModelFolder
from twinrec.training.loop import Trainer

FORMAT_VERSION = 1
_TIME_SHARE = 0.03
_FIRST_AFTER = 2.0  # Seconds. What a checkpoint costs is not known until one is written.


class Interrupted(KeyboardInterrupt):
    """Training was asked to stop, and has written a checkpoint."""


class Checkpoints:
    """The latest state of one run, which `identity` tells from every other. No folder, no files."""

    def __init__(self, folder: ModelFolder | None, identity: dict[str, Any], resume: bool) -> None:
        self.checks: list[dict[str, Any]] = []  # The search for a length, so far.
        self._folder = folder
        self._identity = identity
        self._position: dict[str, Any] = {}
        self._tensors: dict[str, Tensor] = {}
        self._due = time.monotonic() + _FIRST_AFTER
        self._stop = False
        if resume and folder and folder.checkpoint.exists():
            self._load(folder)

    def restore(self, trainer: Trainer, phase: str) -> None:
        if self._position.get("phase") == phase:
            trainer.restore(self._tensors, self._position["steps"])
            self._tensors = {}

    def after_step(self, trainer: Trainer, phase: str) -> None:
        if self._folder and (self._stop or time.monotonic() >= self._due):
            self._save(self._folder, trainer, phase)
        if self._stop:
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
        if self._folder:
            self._folder.checkpoint.unlink(missing_ok=True)

    def _save(self, folder: ModelFolder, trainer: Trainer, phase: str) -> None:
        start = time.monotonic()
        tensors = {name: tensor.cpu() for name, tensor in trainer.state().items()}
        facts = {
            "format_version": FORMAT_VERSION,
            "identity": self._identity,
            "checks": self.checks,
            "crc32": _checksums(tensors),
            "position": {"phase": phase, "steps": trainer.done},
        }
        partial = folder.store / f".checkpoint{PARTIAL}"
        with folder.writing():
            try:
                safetensors.torch.save_file(tensors, partial, {"twinrec": json.dumps(facts)})
            except safetensors.SafetensorError as error:
                raise OSError(error) from None
            commit(partial, folder.checkpoint)
        self._due = start + (time.monotonic() - start) / _TIME_SHARE

    def _load(self, folder: ModelFolder) -> None:
        afresh = "leave out --resume to start again"
        try:
            with safetensors.safe_open(folder.checkpoint, "pt") as file:
                facts = json.loads(file.metadata()["twinrec"])
                self._tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except (safetensors.SafetensorError, OSError, ValueError, KeyError, TypeError):
            raise TwinrecError(f"{folder.checkpoint} is damaged; {afresh}") from None
        if facts["format_version"] > FORMAT_VERSION:
            raise TwinrecError(f"{folder.checkpoint} is from a newer twinrec; upgrade, or {afresh}")
        if facts["crc32"] != _checksums(self._tensors):
            raise TwinrecError(f"{folder.checkpoint} is damaged; {afresh}")
        for key, value in self._identity.items():
            if (before := facts["identity"].get(key)) != value:
                change = "other data" if key == "data" else f"{key} {before}, and not {value}"
                raise TwinrecError(f"the checkpoint in {folder.path} has {change}; {afresh}")
        self.checks, self._position = facts["checks"], facts["position"]


def _checksums(tensors: dict[str, Tensor]) -> dict[str, int]:
    return {name: zlib.crc32(tensor.numpy().data) for name, tensor in tensors.items()}
