"""Where training runs, and in which number formats."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import torch

from twinrec.errors import TwinrecError


@dataclass(frozen=True)
class Hardware:
    """A device, and the formats of its sparse and dense products. All state stays float32."""

    device: torch.device
    sparse: torch.dtype = torch.float32
    dense: torch.dtype = torch.float32

    @classmethod
    def choose(cls, device: str = "auto", precision: str = "auto") -> Self:
        """With `precision="auto"`, use bfloat16 for each product that is faster in it."""
        if precision not in ("auto", "float32"):
            raise TwinrecError(f"precision must be auto or float32, not {precision!r}")
        place = _device(device)
        if precision == "float32":
            return cls(place)
        if place.type == "cuda":
            sparse = dense = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            cpu = torch.cpu.get_capabilities()
            sparse = bool(cpu.get("avx2"))
            dense = bool(cpu.get("avx512_bf16") or cpu.get("amx_bf16"))
        return cls(place, *(torch.bfloat16 if half else torch.float32 for half in (sparse, dense)))

    @property
    def default_generator(self) -> torch.Generator:
        if self.device.type != "cuda":
            return torch.default_generator
        current = torch.cuda.current_device()  # Also creates the generators.
        index = self.device.index
        return torch.cuda.default_generators[current if index is None else index]

    @contextmanager
    def keeping_random_state(self) -> Iterator[None]:
        """Training seeds PyTorch's own generator, which the caller may be using too."""
        state = self.default_generator.get_state()
        try:
            yield
        finally:
            self.default_generator.set_state(state)


def _device(name: str) -> torch.device:
    cards = [f"cuda:{number}" for number in range(torch.cuda.device_count())]
    devices = ["cpu", *(["cuda"] if cards else []), *cards]
    if name == "auto":
        return torch.device("cuda" if cards else "cpu")
    if name not in devices:
        raise TwinrecError(f"this machine has no device {name!r}; it has {', '.join(devices)}")
    return torch.device(name)
