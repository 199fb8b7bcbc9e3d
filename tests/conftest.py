import io
import os
import shutil
import signal
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import HealthCheck, settings
from scipy import sparse

import twinrec
from twinrec.cli.app import main

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def children_take_signals():
    """Under `nohup` or `&` these are ignored. A child inherits that, but not a handler."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: None)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def planted():
    """300 users in 6 clusters. Each has 12 of the 20 items whose number is theirs, modulo 6."""
    random = np.random.default_rng(0)
    rows = [
        (f"u{user}", f"i{6 * item + user % 6}")
        for user in range(300)
        for item in random.choice(20, 12, replace=False)
    ]
    return pl.DataFrame(rows, ["user_id", "item_id"], orient="row")


@pytest.fixture(scope="session")
def model(planted):
    return twinrec.fit(planted, "twincl", epochs=12, dim=16, device="cpu")


@pytest.fixture
def matrix():
    """30 users by 20 items."""
    torch.manual_seed(0)
    cells = np.random.default_rng(0).random((30, 20)) < 0.3
    return sparse.csr_array(cells.astype(np.float32))


@pytest.fixture
def write():
    def write(content, name="log.csv"):
        path = Path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(path)

    return write


@pytest.fixture
def public_data():
    if not Path(os.environ.get("TWINREC_DATA", ""), "gowalla").is_dir():
        pytest.skip("TWINREC_DATA does not hold the public data sets")


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, monkeypatch):
    """Run a command in this process."""

    def run(*arguments, stdin=b"", terminal=False):
        capsys.readouterr()
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(stdin))))
        monkeypatch.setattr(sys.stdout, "isatty", lambda: terminal)
        handler, status = signal.getsignal(signal.SIGTERM), 0
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        signal.signal(signal.SIGTERM, handler)
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])


@pytest.fixture(scope="session")
def catalog():
    """For `planted`'s items. One in ten has no shelf."""
    rows = [(f"i{n}", f"Title {n}", f"s{n % 6}" if n % 10 else None, n / 2) for n in range(120)]
    return pl.DataFrame(rows, ["item_id", "title", "shelf", "price"], orient="row")


@pytest.fixture(scope="session")
def shop(planted, catalog):
    return twinrec.fit(planted, items=catalog, epochs=12, dim=16, device="cpu")
