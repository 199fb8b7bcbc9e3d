"""Writing a file so that it is whole or absent, whatever happens."""

import json
import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from twinrec.errors import TwinrecError

PARTIAL = ".partial"


@contextmanager
def replacing(path: Path, staging: Path | None = None) -> Iterator[BinaryIO]:
    """Open a new file in `staging`, which takes the place of `path` once it is on disk."""
    partial = (staging or path.parent) / f".{path.name[:100]}.{secrets.token_hex(4)}{PARTIAL}"
    with explaining_failure(path):
        try:
            with partial.open("xb") as stream:
                if path.exists():
                    partial.chmod(path.stat().st_mode)
                yield stream
            commit(partial, path)
        finally:
            partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as stream:
        stream.write(text.encode())


@contextmanager
def explaining_failure(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TwinrecError(f"cannot write {path}: {error.strerror or error}") from error


def commit(partial: Path, path: Path) -> None:
    """Rename a finished file into place, so that even a power cut leaves the old or the new."""
    _sync(partial, os.O_RDWR)
    partial.replace(path)
    if os.name == "posix":  # Windows cannot open a folder.
        _sync(path.parent, os.O_RDONLY)


def _sync(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def flat_toml(values: Mapping[str, Any], *comments: str) -> str:
    """JSON's strings, numbers and booleans are TOML's too. A setting reads "none" as None."""
    lines = [
        f'"{key}" = {json.dumps("none" if value is None else value, ensure_ascii=False)}'
        for key, value in values.items()
    ]
    return "\n".join([*(f"# {comment}" for comment in comments), *lines, ""])
