"""Wall time and peak memory of a piece of work."""

import statistics
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import psutil


class Peaks:
    """The largest resident memory seen: of this process with all it started, of it alone, and of any child."""

    total = own = child = 0


@contextmanager
def suppress_ended() -> Iterator[None]:
    with suppress(psutil.NoSuchProcess):
        yield


@contextmanager
def peak_memory(pid: int | None = None) -> Iterator[Peaks]:
    peaks, ended, me = Peaks(), threading.Event(), psutil.Process(pid)

    @suppress_ended()
    def watch() -> None:
        ticks = 0
        while True:
            if ticks % 10 == 0:  # listing processes costs more than asking them
                children = me.children(recursive=True)
            own, others = me.memory_info().rss, [0]
            for child in children:
                with suppress_ended():
                    others.append(child.memory_info().rss)
            peaks.total = max(peaks.total, own + sum(others))
            peaks.own, peaks.child = max(peaks.own, own), max(peaks.child, *others)
            ticks += 1
            if ended.wait(0.05):
                return

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peaks
    finally:
        ended.set()
        watcher.join()


@dataclass(frozen=True)
class Timing:
    name: str
    rows: int
    seconds: float
    memory: int
    answer: Any = None

    @property
    def rate(self) -> float:
        """Millions of rows a second."""
        return self.rows / self.seconds / 1e6

    def shown(self) -> "Timing":
        print(
            f"  {self.name:<44}{self.rows:>14,} rows {self.seconds:8.2f} s {self.rate:8.3f} M rows/s "
            f"{self.memory / 2**20:7,.0f} MiB",
            flush=True,
        )
        return self


def timed(name: str, rows: int, work: Callable[[], Any], repeats: int = 5, warm_up: bool = True) -> Timing:
    """The median of the repeats."""
    if warm_up:
        work()
    seconds = []
    with peak_memory() as peaks:
        for _ in range(repeats):
            began = time.perf_counter()
            answer = work()
            seconds.append(time.perf_counter() - began)
    return Timing(name, rows, statistics.median(seconds), peaks.total, answer).shown()


def ratio(ours: Timing, other: Timing | None, target: float | None = None) -> None:
    if other:
        value = ours.rate / other.rate
        verdict = "" if target is None else f" (target {target:g}: {'met' if value >= target else 'MISSED'})"
        print(f"  => {ours.name} / {other.name}: {value:.2f}{verdict}", flush=True)
