"""How far a pass has come, for whoever is watching: a terminal, the Prefect UI, or both."""

import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any


def rate(rows: int, seconds: float) -> str:
    """A speed in words."""
    return f"{rows / max(seconds, 1e-3):,.0f} rows a second"


@dataclass(frozen=True)
class Progress:
    """How far one pass has come. `rows` includes the `reused` ones. `number` tells passes apart."""

    number: str
    label: str
    rows: int
    reused: int
    total: int
    seconds: float

    @property
    def has_ended(self) -> bool:
        """Whether every row is done. A pass whose `total` is 0 does not know when it ends."""
        return 0 < self.total == self.rows

    @property
    def speed(self) -> str:
        """The speed so far, over the rows that were not reused."""
        return rate(self.rows - self.reused, self.seconds)


Watcher = Callable[[Progress], None]
_watchers: ContextVar[tuple[Watcher, ...]] = ContextVar("watchers", default=())
_unsent: dict[str, dict[int, tuple[int, int, int]]] = {}  # a worker's latest reports, by topic and partition
_sending = threading.Lock()


def telling_ends(tell: Callable[[str], None]) -> Watcher:
    """A watcher that tells of each pass in one line, when it has ended."""
    ended = set()

    def watch(now: Progress) -> None:
        if now.has_ended and now.number not in ended:
            ended.add(now.number)
            pace = f"{now.reused:,} of them reused" if now.reused else now.speed
            tell(f"{now.label}: {now.rows:,} rows in {now.seconds:.1f} s, {pace}")

    return watch


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    """Show every pass to this watcher. It is called on the Dask client's event loop, so it must not wait."""
    token = _watchers.set((*_watchers.get(), watcher))
    try:
        yield
    finally:
        _watchers.reset(token)


@dataclass(frozen=True)
class Ticker:
    """A task's end of the line. It sends totals, so a task that runs twice is counted once.

    A worker gathers its reports, and sends them as often as its heartbeat, which is slower on a larger cluster.
    Reused rows are reported at once, since the end of the pass does not tell how many there were.
    """

    topic: str | None = None
    partition: int = 0

    def __call__(self, rows: int, reused: int = 0) -> None:
        if not self.topic:
            return
        from distributed import get_worker

        with suppress(ValueError), _sending:  # not on a worker
            worker = get_worker()
            if reused:
                worker.log_event(self.topic, [(self.partition, rows, reused)])
                return
            if self.topic not in _unsent:
                seconds = worker.periodic_callbacks["heartbeat"].callback_time / 1000
                worker.loop.add_callback(worker.loop.call_later, seconds, _send, worker, self.topic)
            _unsent.setdefault(self.topic, {})[self.partition] = self.partition, rows, 0


def _send(worker: Any, topic: str) -> None:
    with _sending:
        worker.log_event(topic, list(_unsent.pop(topic).values()))


class Meter:
    """The client's end of the line, which adds up the tasks' reports for the watchers."""

    def __init__(self, label: str, total: int, reused: int = 0) -> None:
        self._label = label
        self._total = total
        self._watchers = _watchers.get()
        self._number = uuid.uuid4().hex
        self._began = time.monotonic()
        self._seen: dict[int, tuple[int, int]] = {}
        self._rows = self._reused = reused
        self.topic = f"blr-{self._number}" if self._watchers else None

    def receive(self, event: Any) -> None:
        total = self._rows
        for partition, rows, reused in event[1]:
            earlier_rows, earlier_reused = self._seen.get(partition, (0, 0))
            if rows > earlier_rows:
                self._seen[partition] = rows, reused
                self._reused += reused - earlier_reused
                total += rows - earlier_rows
        if total > self._rows:
            self.show(total)

    def show(self, rows: int) -> None:
        self._rows = rows = min(rows, self._total)
        seconds = time.monotonic() - self._began
        for watcher in self._watchers:
            watcher(Progress(self._number, self._label, rows, self._reused, self._total, seconds))
