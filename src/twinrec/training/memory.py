"""Refusing a run that would not fit, before it starts."""

from contextlib import suppress
from pathlib import Path

import psutil
import torch
from scipy import sparse

from twinrec.errors import TwinrecError
from twinrec.nn import Layer, Noise, Structure
from twinrec.nn.views import GraphDrop
from twinrec.recipes.recipe import Recipe
from twinrec.recipes.settings import every_part

# From measured peaks, in tables: Adam's moments, the twin, gradients and the propagation's
# buffers; and what autograd and the allocator hold for each layer of each further pass.
_TABLES, _TABLES_PER_LAYER = 11, 5
_BYTES_PER_PAIR = 30  # And as much again for each further pass.
_GATHERED_ROWS = 20_000 * 24
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def estimate(recipe: Recipe, matrix: sparse.csr_array) -> int:
    """The bytes that training needs, beyond the libraries and the log."""
    assert recipe.encoder is not None
    parts, nodes = every_part(recipe), sum(matrix.shape)
    passes = (not recipe.encoder.is_linear) + sum(
        2 if isinstance(part, GraphDrop | Noise) else isinstance(part, Layer) for part in parts
    )
    layers = 1 + getattr(recipe.encoder, "layers", 0)
    tables = (_TABLES + _TABLES_PER_LAYER * layers * passes) * recipe.encoder.table_width
    rows = tables * nodes + min(_GATHERED_ROWS, 24 * matrix.nnz)
    block = min(recipe.schedule.block, matrix.nnz)
    against_all = any(isinstance(part, Structure) and not part.sampled for part in parts)
    similarities = block * (6 * block + nodes * against_all)
    return int(4 * (rows * recipe.dim + similarities) + _BYTES_PER_PAIR * (1 + passes) * matrix.nnz)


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
