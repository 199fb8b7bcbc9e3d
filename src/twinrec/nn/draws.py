"""Random masks and noise, in bulk."""

import math
import zlib
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor


class Draws:
    """A stream of random numbers that depends on its seeds alone."""

    def __init__(self, device: torch.device, *seeds: int) -> None:
        self._device = device
        self._seeds = seeds
        self._stream = np.random.SFC64(seeds)

    def named(self, name: str) -> "Draws":
        """An independent stream, which is the same whenever it is asked for."""
        return Draws(self._device, *self._seeds, zlib.crc32(name.encode()))

    def keep(self, shape: Sequence[int], drop: float) -> Tensor:
        """Return 0 with probability `drop`, and else 1. Integers cast far faster than booleans."""
        bits = self._bits(shape, torch.int16)
        return bits.zero_() if drop == 1 else bits.ge_(int(drop * 2**16) - 2**15)

    def levels(self, shape: Sequence[int]) -> Tensor:
        """Return whole numbers that are uniform from 0 to 255."""
        return self._bits(shape, torch.uint8)

    def fraction(self) -> float:
        return np.random.Generator(self._stream).random()

    def order(self, count: int) -> Tensor:
        shuffled = np.random.Generator(self._stream).permutation(count)
        return torch.as_tensor(shuffled, device=self._device)

    def _bits(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        count = math.prod(shape)
        length = -(-count * dtype.itemsize // 8)
        if self._device.type == "cuda":
            generator = torch.Generator(self._device).manual_seed(self._stream.random_raw())
            words = torch.empty(length, dtype=torch.int64, device=self._device)
            words.random_(-(2**63), None, generator=generator)
        else:
            # Several times as fast as PyTorch's generator on a CPU.
            raw = self._stream.random_raw(length).view(np.int64)
            words = torch.as_tensor(raw, device=self._device)
        return words.view(dtype)[:count].view(*shape)
