"""Where training runs, and in which number formats."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import torch

from twinrec.errors import TwinrecError
from twinrec.nn.ranks import ALONE, Ranks
from twinrec.ranking.topk import ranking_threads
from twinrec.training.allocator import reusing_memory

_MOST_THREADS = 1024


@dataclass(frozen=True)
class Hardware:
    """A device, and the formats of its sparse and dense products. All state stays float32."""

    device: torch.device
    sparse: torch.dtype = torch.float32
    dense: torch.dtype = torch.float32
    ranks: Ranks = ALONE

    @classmethod
    def choose(cls, device: str = "auto", precision: str = "auto", ranks: Ranks = ALONE) -> Self:
        """With `precision="auto"`, use bfloat16 for each product that is faster in it."""
        if precision not in ("auto", "float32"):
            raise TwinrecError(f"precision must be auto or float32, not {precision!r}")
        place = _device(device)
        if ranks.count > 1 and place == torch.device("cuda"):
            place = _device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}")
        if precision == "float32":
            return cls(place, ranks=ranks)
        if place.type == "cuda":
            sparse = dense = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            cpu = torch.cpu.get_capabilities()
            sparse = bool(cpu.get("avx2"))
            dense = bool(cpu.get("avx512_bf16") or cpu.get("amx_bf16"))
        formats = [torch.bfloat16 if half else torch.float32 for half in (sparse, dense)]
        return cls(place, formats[0], formats[1], ranks)

    @property
    def default_generator(self) -> torch.Generator:
        if self.device.type != "cuda":
            return torch.default_generator
        current = torch.cuda.current_device()  # Also creates the generators.
        index = self.device.index
        return torch.cuda.default_generators[current if index is None else index]

    @contextmanager
    def in_use(self, threads: int | None = None) -> Iterator[None]:
        """Set the process up for training, and afterwards leave it as the caller had it."""
        if threads is not None and not 1 <= threads <= _MOST_THREADS:
            raise TwinrecError(f"threads must be from 1 to {_MOST_THREADS}, not {threads}")
        threads_before, random_state = torch.get_num_threads(), self.default_generator.get_state()
        torch.set_num_threads(threads or threads_before)
        try:
            with ranking_threads(threads), reusing_memory(), torch.enable_grad():
                yield
        except torch.OutOfMemoryError:
            raise TwinrecError(
                f"{self.device} ran out of memory; lower --dim, share the log among several cards, "
                "or use --device cpu"
            ) from None
        finally:
            torch.set_num_threads(threads_before)
            self.default_generator.set_state(random_state)


def _device(name: str) -> torch.device:
    cards = [f"cuda:{number}" for number in range(torch.cuda.device_count())]
    devices = ["cpu", *(["cuda"] if cards else []), *cards]
    if name == "auto":
        return torch.device("cuda" if cards else "cpu")
    if name not in devices:
        raise TwinrecError(f"this machine has no device {name!r}; it has {', '.join(devices)}")
    return torch.device(name)
