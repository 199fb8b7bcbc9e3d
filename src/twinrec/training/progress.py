"""Progress on standard error: a bar on a terminal, and a line now and then in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, TextColumn
from rich.progress import Progress as Bar

_SECONDS_BETWEEN_LINES = 10


class Progress:
    """Counts steps, and estimates the time left from their pace so far."""

    def __init__(self, visible: bool) -> None:
        console = Console(stderr=True)
        self._as_lines = visible and not console.is_terminal
        self._bar = Bar(
            TextColumn("{task.description}"),
            BarColumn(),
            TextColumn("{task.fields[left]}"),
            console=console,
            transient=True,
            refresh_per_second=4,
            disable=not (visible and console.is_terminal),
        )
        self._task = self._bar.add_task("starting", total=None, left="")
        self._steps = 0
        self._started = 0.0
        self._next_line = time.monotonic() + 2

    @contextmanager
    def showing(self) -> Iterator[None]:
        if self._bar.disable:
            yield
        else:
            with self._bar:
                yield

    def step(self, doing: str, steps_left: int, or_more: bool) -> None:
        now = time.monotonic()
        self._started = self._started or now
        pace = (now - self._started) / max(self._steps, 1)
        self._steps += 1
        left = f"{'at least ' * or_more}{timedelta(seconds=round(pace * steps_left))} left"
        total = self._steps + steps_left
        self._bar.update(
            self._task, description=doing, completed=self._steps, total=total, left=left
        )
        if self._as_lines and now >= self._next_line and pace:
            print(f"{doing}, {left}", file=sys.stderr, flush=True)
            self._next_line = now + _SECONDS_BETWEEN_LINES
