"""The processes that train one model together."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import torch
from torch import Tensor, distributed

from twinrec.errors import TwinrecError

_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Ranks:
    """Each has some of the users and all of the items. For one process, every call is free."""

    rank: int = 0
    count: int = 1

    @classmethod
    def of_torchrun(cls) -> Self:
        return cls(int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1)))

    @contextmanager
    def joined(self, device: torch.device) -> Iterator[None]:
        if self.count == 1 or distributed.is_initialized():
            yield
            return
        if device.type == "cuda":
            torch.cuda.set_device(device)
        # Flags and results go by Gloo in either case, so that they never wait for a card.
        distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
        try:
            yield
        finally:
            distributed.destroy_process_group()

    def sum_(self, tensor: Tensor) -> Tensor:
        if self.count > 1:
            self._together(distributed.all_reduce, tensor)
        return tensor

    def any(self, *flags: bool) -> list[bool]:
        return self.sum_(torch.tensor(flags).int()).bool().tolist() if self.count > 1 else [*flags]

    def each(self, value: _Value) -> list[_Value]:
        """Every rank's value, in order."""
        values = [value] * self.count
        if self.count > 1:
            self._together(distributed.all_gather_object, values, value)
        return values

    def first(self, value: _Value) -> _Value:
        return self.each(value)[0]

    def to_first(self, source: int, tensor: Tensor) -> None:
        """Copy the source's tensor into the first rank's. Only those two call this."""
        if self.rank:
            self._together(distributed.send, tensor, 0)
        else:
            self._together(distributed.recv, tensor, source)

    def _together(self, collective: Any, *arguments: Any) -> None:
        try:
            collective(*arguments)
        except RuntimeError as error:
            cause = str(error).splitlines()[0].rpartition("] ")[2].partition(". ")[0]
            raise TwinrecError(
                f"rank {self.rank} has lost another rank ({cause}); if that one gave no error "
                "of its own, run the job again with --resume"
            ) from error


ALONE = Ranks()
