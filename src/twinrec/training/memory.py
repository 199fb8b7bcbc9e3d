"""Refusing a run that would not fit, before it starts."""

from contextlib import suppress
from pathlib import Path

import psutil
import torch
from scipy import sparse

from twinrec.errors import TwinrecError
from twinrec.recipes.recipe import Recipe

# Measured peaks: the table, Adam's moments, the twin, gradients and the propagation's buffers.
_TABLES = 11
_BYTES_PER_PAIR = 80
_GATHERED_ROWS = 32768 * 24
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def estimate(recipe: Recipe, matrix: sparse.csr_array) -> int:
    """The bytes that training needs, beyond the libraries and the log."""
    rows = _TABLES * sum(matrix.shape) + min(_GATHERED_ROWS, 24 * matrix.nnz)
    similarities = 3 * min(recipe.schedule.block, matrix.nnz) ** 2
    return int(4 * (rows * recipe.dim + similarities) + _BYTES_PER_PAIR * matrix.nnz)


def require_memory(recipe: Recipe, matrix: sparse.csr_array, device: torch.device) -> None:
    needed, free = estimate(recipe, matrix), available(device)
    if needed > free:
        raise TwinrecError(
            f"training needs about {needed / 1e9:.1f} GB and {device} has {free / 1e9:.1f} GB "
            f"free; lower --dim from {recipe.dim}, or keep fewer ids with --min-user and --min-item"
        )


def available(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
    process = psutil.Process()
    used = process.memory_info()
    limits = [psutil.virtual_memory().available]
    for path in _CGROUP_LIMITS:  # A container's limit, which psutil does not see.
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()) - used.rss)
    if psutil.LINUX and (address_space := process.rlimit(psutil.RLIMIT_AS)[0]) >= 0:
        limits.append(address_space - used.vms)
    return max(min(limits), 0)
