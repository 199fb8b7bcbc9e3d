"""Timing, and holding a figure to its target."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple

import psutil


class Figure(NamedTuple):
    name: str
    value: float
    at_least: float | None = None
    at_most: float | None = None
    detail: str = ""

    @property
    def is_met(self):
        return (self.at_least is None or self.value >= self.at_least) and (
            self.at_most is None or self.value <= self.at_most
        )

    def row(self):
        bounds = {"at least": self.at_least, "at most": self.at_most}
        target = ", ".join(f"{word} {each:g}" for word, each in bounds.items() if each is not None)
        target += "" if self.is_met else " (missed)"
        return f"| {self.name} | {self.value:.4g} | {target} | {self.detail} |"


class Outcome(NamedTuple):
    seconds: float
    gigabytes: float
    output: str


def python(*arguments):
    """Run a new interpreter, and measure its time and its peak memory."""
    with tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        child = subprocess.Popen(
            [sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, stderr=errors, text=True
        )
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            errors.seek(0)
            sys.exit(errors.read())
    return Outcome(seconds, usage.ru_maxrss * (1 if psutil.MACOS else 1024) / 1e9, output)


def in_a_new_process(function, *arguments):
    """Call a benchmark's function with JSON values. Return its result and the peak memory.

    A child's peak is at least its parent's size, so the parent itself loads nothing large.
    """
    program = (
        f"import json, sys; sys.path.insert(0, {sys.path[0]!r}); import {function.__module__} as m;"
        f"print(json.dumps(m.{function.__name__}(*json.loads(sys.argv[1]))))"
    )
    outcome = python("-c", program, json.dumps(arguments, default=str))
    return json.loads(outcome.output), outcome.gigabytes


def command(*arguments):
    return python("-m", "twinrec", *arguments)


def median_seconds(*jobs, repeats):
    """Time the jobs in turn, after one warm-up each, so that a slow spell falls on all of them."""
    times = [[] for _ in jobs]
    for _ in range(repeats + 1):
        for job, taken in zip(jobs, times, strict=True):
            start = time.perf_counter()
            job()
            taken.append(time.perf_counter() - start)
    return [statistics.median(taken[1:]) for taken in times]
