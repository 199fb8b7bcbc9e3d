"""The saved model's folder. docs/saved-models.md describes the format."""

import hashlib
import io
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from filelock import FileLock

from twinrec.errors import TwinrecError
from twinrec.files import PARTIAL, explaining_failure, replacing

FORMAT_VERSION = 1
_PART_FILE = re.compile(r"[\w.]+-[0-9a-f]{16}\.(npy|parquet)")


class ModelFolder:
    """A manifest, and a store of files that are named by their content.

    A save adds its files beside the old ones and then replaces the manifest, so the one rename
    switches from a whole model to a whole model.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not os.fspath(path):
            raise TwinrecError("the model folder's path is empty")
        self.path = Path(path).expanduser()
        self.manifest = self.path / "manifest.json"
        self.recipe = self.path / "recipe.toml"
        self.store = self.path / "twinrec-store"
        self.checkpoint = self.store / "checkpoint.safetensors"

    def checkpoints(self) -> list[Path]:
        """That of one process, and those of ranks."""
        return sorted(self.store.glob("checkpoint*.safetensors"))

    def require_writable(self) -> None:
        """Refuse a place that holds something other than a model, or that cannot be written."""
        with explaining_failure(self.path):
            is_free = not self.path.exists() or (
                self.path.is_dir() and not any(self.path.iterdir())
            )
            if not is_free and not self.store.is_dir():
                raise TwinrecError(
                    f"{self.path} exists and is not a twinrec model; choose a new or empty folder"
                )
            nearest = next(each for each in (self.store, *self.store.parents) if each.exists())
            if not nearest.is_dir() or not os.access(nearest, os.W_OK):
                raise TwinrecError(f"cannot write {self.path}: {nearest} is not a writable folder")

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Be the folder's only writer, and afterwards clear what no manifest names."""
        self.require_writable()
        with explaining_failure(self.path):
            self.store.mkdir(parents=True, exist_ok=True)
            with FileLock(self.store / "lock"):
                try:
                    yield
                finally:
                    self._sweep()

    def write(self, facts: dict[str, Any], parts: dict[str, Any]) -> None:
        """Save JSON facts, and parts that are NumPy arrays or Polars frames."""
        with self.writing():
            # Digests take most of the time, and they release the interpreter's lock.
            with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
                written = pool.map(self._write_part, parts, parts.values())
                files = dict(zip(parts, written, strict=True))
            manifest = {"format": "twinrec", "format_version": FORMAT_VERSION, **facts}
            manifest["files"] = files
            manifest["sha256"] = _manifest_digest(manifest)
            with replacing(self.manifest, self.store) as stream:
                stream.write(json.dumps(manifest, indent=1).encode())

    def parts(self) -> list[Path]:
        return sorted(path for path in self.store.glob("*") if _PART_FILE.fullmatch(path.name))

    def remove_traces(self) -> None:
        """Remove the other files of ours that may hold a user: a checkpoint, and a report."""
        with self.writing():
            for checkpoint in self.checkpoints():
                checkpoint.unlink()
            for page in filter(is_report, self.path.glob("*.html")):
                page.unlink()

    def read(self, copies: Path | None = None) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the facts and the parts, checked against their digests.

        With `copies`, map the files from that folder, and leave only this model's there. Writing
        over a mapped file, as `cp` does, would crash the process.
        """
        manifest = self._read_manifest()
        try:
            files = manifest["files"]
            with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
                read = pool.map(lambda entry: self._read_part(copies, **entry), files.values())
                parts = dict(zip(files, read, strict=True))
        except OSError as error:
            if self._read_manifest() != manifest:  # A save has replaced the model meanwhile.
                return self.read(copies)
            raise self._damaged(f"{error.filename}: {error.strerror}") from None
        if copies:
            _remove(set(copies.iterdir()) - {copies / entry["file"] for entry in files.values()})
        return manifest, parts

    def _write_part(self, name: str, part: Any) -> dict[str, str]:
        chunks: list[Any] = [head := io.BytesIO()]
        if isinstance(part, pl.DataFrame):
            part.write_parquet(head)
        else:
            # Not np.save, which needs the file before the digest that names it is known.
            part = np.ascontiguousarray(part)
            np.lib.format.write_array_header_1_0(
                head, np.lib.format.header_data_from_array_1_0(part)
            )
            chunks.append(part.data)
        chunks[0] = head.getbuffer()
        digest = hashlib.sha256()
        for chunk in chunks:
            digest.update(chunk)
        suffix = "parquet" if isinstance(part, pl.DataFrame) else "npy"
        file = f"{name}-{digest.hexdigest()[:16]}.{suffix}"
        with replacing(self.store / file) as stream:
            stream.writelines(chunks)
        return {"file": file, "sha256": digest.hexdigest()}

    def _read_part(self, copies: Path | None, file: str, sha256: str) -> Any:
        if not _PART_FILE.fullmatch(file):
            raise self._damaged(f"its manifest names {file!r}")
        path = self.store / file
        is_whole = _digest(path) == sha256
        if is_whole and copies:
            original, path = path, copies / file
            if not path.exists() or _digest(path) != sha256:
                is_whole = _digest(Path(shutil.copyfile(original, path))) == sha256
        if not is_whole:
            raise self._damaged(f"{file} is truncated or altered")
        if path.suffix == ".parquet":
            return pl.read_parquet(path.read_bytes())
        return np.asarray(np.load(path, mmap_mode="r"))

    def _read_manifest(self) -> dict[str, Any]:
        try:
            manifest: dict[str, Any] = json.loads(self.manifest.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            unfinished = "; its training did not end, so train again with --resume"
            hint = unfinished if self.checkpoints() else ""
            raise TwinrecError(f"there is no twinrec model at {self.path}{hint}") from None
        except OSError as error:
            raise TwinrecError(f"cannot read {self.manifest}: {error.strerror}") from None
        except ValueError:
            raise self._damaged("its manifest is not valid JSON") from None
        if not isinstance(manifest, dict) or manifest.get("format") != "twinrec":
            raise TwinrecError(f"{self.manifest} is not the manifest of a twinrec model")
        version = manifest.get("format_version")
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise TwinrecError(
                f"{self.path} has format version {version}, which is newer than this twinrec "
                f"reads ({FORMAT_VERSION}); upgrade twinrec"
            )
        if manifest.pop("sha256", None) != _manifest_digest(manifest):
            raise self._damaged("its manifest is altered")
        return manifest

    def _sweep(self) -> None:
        stale = set(self.store.glob(f".*{PARTIAL}"))
        # With a manifest that cannot be read, any part may belong to it.
        with suppress(TwinrecError):
            files = self._read_manifest()["files"] if self.manifest.exists() else {}
            stale |= set(self.parts()) - {self.store / entry["file"] for entry in files.values()}
        _remove(stale)

    def _damaged(self, cause: str) -> TwinrecError:
        return TwinrecError(
            f"the model at {self.path} is damaged ({cause}); restore a copy or train it again"
        )


def is_report(path: Path) -> bool:
    return b'<meta name="generator" content="twinrec">' in path.read_bytes()


def _digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _remove(paths: Iterable[Path]) -> None:
    for path in paths:
        with suppress(OSError):  # Windows keeps a mapped file; the next sweep removes it.
            path.unlink()


def _manifest_digest(manifest: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()
