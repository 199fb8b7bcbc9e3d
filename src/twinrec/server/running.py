"""`serve`: check the settings and the model, then hand over to uvicorn."""

import ipaddress
import os
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from twinrec.errors import TwinrecError, require_extra
from twinrec.recommender.model import load

KEY_VARIABLE = "TWINREC_API_KEY"
_SETTINGS_VARIABLE = "TWINREC_SERVER"


class Settings(BaseModel):
    """What a worker needs. It reaches each through the environment."""

    folder: Path
    scratch: Path  # A private folder that the workers share.
    is_loopback: bool = True
    api_key: str | None = None
    approximate: bool = False

    @classmethod
    def of_worker(cls) -> Self:
        return cls.model_validate_json(os.environ[_SETTINGS_VARIABLE])


def serve(
    folder: str | os.PathLike[str],
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    workers: int = 1,
    approximate: bool = False,
    api_key: str | None = None,
) -> None:
    """Answer over HTTP until stopped. The key is by default that of TWINREC_API_KEY."""
    require_extra("serve", "server", "fastapi", "uvicorn", "prometheus_client")
    if approximate:
        require_extra("--approximate", "index", "faiss")
    api_key = (api_key or os.environ.get(KEY_VARIABLE, "")).strip() or None
    if api_key is None and not is_loopback(host):
        raise TwinrecError(
            f"users' histories are private, so listening on {host or 'every address'} needs an API "
            f"key; put one in {KEY_VARIABLE}"
        )
    if api_key is not None and not api_key.isascii():
        raise TwinrecError("the API key must be ASCII, since it is sent in a header")
    if not 0 < port < 65536 or workers < 1:
        raise TwinrecError("the port is from 1 to 65535, and workers is 1 or more")
    load(folder)
    try:
        socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        ).close()
    except OSError as error:
        raise TwinrecError(f"cannot listen on {host}:{port}: {error.strerror}") from None

    import uvicorn

    with _stopping_cleanly(), tempfile.TemporaryDirectory(prefix="twinrec-") as scratch:
        settings = Settings(
            folder=Path(folder).expanduser().absolute(),
            scratch=Path(scratch),
            is_loopback=is_loopback(host),
            api_key=api_key,
            approximate=approximate,
        )
        added = {
            _SETTINGS_VARIABLE: settings.model_dump_json(),
            "PROMETHEUS_MULTIPROC_DIR": scratch,
        }
        os.environ.update(added)
        address = f"[{host}]" if ":" in host else host
        print(f"Serving {folder} at http://{address}:{port}", file=sys.stderr, flush=True)
        try:
            uvicorn.run(
                "twinrec.server.app:of_worker",
                factory=True,
                host=host,
                port=port,
                workers=workers,
                log_level="warning",
                access_log=False,  # An address holds a user's id.
                proxy_headers=False,
                ws="none",
            )
        finally:
            for name in added:
                del os.environ[name]


@contextmanager
def _stopping_cleanly() -> Iterator[None]:
    """Turn the signals that kill outright into Ctrl-C, so that the model's copy is removed."""
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    is_main = threading.current_thread() is threading.main_thread()
    fatal = [each for each in numbers if is_main and signal.getsignal(each) == signal.SIG_DFL]
    for each in fatal:
        signal.signal(each, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        yield
    finally:
        for each in fatal:
            signal.signal(each, signal.SIG_DFL)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
