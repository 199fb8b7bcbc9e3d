"""Keeping freed memory for the next step."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4  # From glibc's malloc.h.


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Stop glibc from returning freed tensors to the system, until the block ends.

    Otherwise every step faults its temporaries in again page by page, which costs a fifth of its
    time on a table of 18 MB and more on a larger one.
    """
    if not _is_glibc():
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, -1)
    try:
        yield
    finally:
        # glibc's default, and the thresholds that it settles on by itself once it sees tensors.
        libc.mallopt(_M_MMAP_MAX, 65536)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 64 << 20)
        return_free_memory()


def return_free_memory() -> None:
    """For when the sizes that were freed will not be asked for again."""
    if _is_glibc():
        ctypes.CDLL(None).malloc_trim(0)


@cache
def _is_glibc() -> bool:
    return platform.libc_ver()[0] == "glibc"
