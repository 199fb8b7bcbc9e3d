"""The model in service, and its replacement when the folder changes."""

import asyncio
import sys
from contextlib import suppress

from filelock import FileLock

from twinrec.errors import TwinrecError
from twinrec.recommender.model import Recommender
from twinrec.recommender.storage import ModelFolder
from twinrec.server.running import Settings

_SECONDS_BETWEEN_LOOKS = 0.5


class Served:
    """A request reads `model` once, so it sees the old model or the new one, whole."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._folder = ModelFolder(settings.folder)
        self._seen = self._signature()
        self.model = self._load()
        self.version = 1  # Counts the models that this worker has served.
        self.refused: str | None = None  # Why the folder's model is not the one in service.

    def is_approximate(self, model: Recommender) -> bool:
        return self._settings.approximate and model.index is not None

    async def watch(self) -> None:
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
            await asyncio.to_thread(self.look)

    def look(self) -> None:
        if (signature := self._signature()) == self._seen:
            return
        self._seen = signature
        try:
            self.model, self.refused = self._load(), None
            self.version += 1
            print(f"Serving a new model: {self.model!r}", file=sys.stderr, flush=True)
        except Exception as error:  # Whatever is wrong with the new model, the old one is not.
            self.refused = str(error) if isinstance(error, TwinrecError) else repr(error)
            print(f"Kept the old model: {self.refused}", file=sys.stderr, flush=True)

    def _load(self) -> Recommender:
        copies = self._settings.scratch / "model"
        copies.mkdir(exist_ok=True)
        with FileLock(self._settings.scratch / "lock"):
            model = Recommender.read(self._settings.folder, copies)
        # A trial, which also builds what the first request would have waited for.
        model.recommend([model.users[0], None], deny=[""], approximate=self.is_approximate(model))
        return model

    def _signature(self) -> list[tuple[str, int, int, int]]:
        """The parts count too: a copy may bring the manifest before the files that it names."""
        found = []
        for path in self._folder.manifest, *self._folder.parts():
            with suppress(OSError):
                facts = path.stat()
                found.append((path.name, facts.st_ino, facts.st_size, facts.st_mtime_ns))
        return found
