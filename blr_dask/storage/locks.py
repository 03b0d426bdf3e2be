"""One writer at a time, and never a lock that outlives its run."""

import os
import re
import socket
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any

import psutil
from filelock import FileLock, Timeout

from blr_dask.checksums import DamagedError
from blr_dask.errors import BlrError
from blr_dask.locations import filesystem, is_url, redact
from blr_dask.sources.storage import retried
from blr_dask.storage import files
from blr_dask.storage.records import encode_record, read_cached_record, read_record, write_record

LEASE_SECONDS = 120.0


class BusyError(BlrError):
    """Another run holds the lock."""


def refuse_windows() -> None:
    """Refuse a system on which folders can be neither flushed nor swapped."""
    if sys.platform == "win32":
        raise BlrError(
            "blr-dask cannot write models or predictions on Windows. Run it under WSL, or in Docker."
        )


@contextmanager
def locked(location: str, what: str, who: str = "run") -> Iterator[Callable[[], None]]:
    """Hold the lock at `location`, or refuse. Call the yielded check just before publishing or deleting."""
    refuse_windows()
    busy = BusyError(f"Another {who} is writing {redact(what)}. Try again when it has ended.")
    with _leased(location, busy) if is_url(location) else _file_locked(location, what, busy) as check:
        yield check


@contextmanager
def _file_locked(location: str, what: str, busy: BusyError) -> Iterator[Callable[[], None]]:
    try:
        Path(location).parent.mkdir(parents=True, exist_ok=True)
    except (NotADirectoryError, FileExistsError):
        raise BlrError(
            f"Cannot write {what}, because part of that path is a file. Give another path."
        ) from None
    lock = FileLock(location, blocking=False, thread_local=False)  # the kernel frees it if the process dies
    try:
        lock.acquire()
    except Timeout:
        raise busy from None
    try:
        yield lambda: None
    finally:
        lock.release()


def machine() -> str:
    """Where a process id has its meaning. Containers may share a host name, and not their processes."""
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()} {namespace.stat().st_ino if namespace.exists() else ''}"


def _leases(folder: str) -> list[str]:
    return [name for name in files.entries(folder) if re.fullmatch(r"[0-9]{9}", name)]


def _is_live(location: str) -> bool:
    try:
        lease = read_record(location)
    except DamagedError:  # a live holder would write it again
        store, path = filesystem(location)
        return store.modified(path).timestamp() + LEASE_SECONDS > time.time()
    if not lease or lease["until"] < time.time():
        return False
    if lease["host"] != machine():
        return True
    try:
        return psutil.Process(lease["pid"]).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _http_status(error: OSError) -> int | None:
    """The status of the response that s3fs turned into this error."""
    response = getattr(error.__cause__, "response", None) or {}
    return response.get("ResponseMetadata", {}).get("HTTPStatusCode")


def _create_if_absent(location: str, data: bytes) -> None:
    """Write an object unless it exists. While another such write is under way, S3 answers with a conflict."""
    store, path = filesystem(location)
    try:
        store.pipe_file(path, data, mode="create")
    except OSError as error:
        if not isinstance(error, FileExistsError) and _http_status(error) != HTTPStatus.PRECONDITION_FAILED:
            raise


class _Lease:
    """Leases are numbered, and created only if absent, so that of two runs taking over just one succeeds."""

    def __init__(self, folder: str, busy: BusyError) -> None:
        earlier = _leases(folder)
        if earlier and _is_live(f"{folder}/{earlier[-1]}"):
            raise busy
        self.folder = folder
        self.busy = busy
        self.token = uuid.uuid4().hex
        self.name = f"{int(earlier[-1]) + 1 if earlier else 1:09d}"
        self.location = f"{folder}/{self.name}"
        record = self._record(LEASE_SECONDS)
        try:
            retried(folder, _create_if_absent, self.location, encode_record(record))
        except OSError as error:
            if _http_status(error) != HTTPStatus.CONFLICT:
                raise
        self.until = record["until"]
        if not self._is_held():  # a write that seemed to fail may have arrived, so its content decides
            raise busy
        files.remove_within(folder, earlier)

    def _record(self, seconds: float) -> dict[str, Any]:
        return {"host": machine(), "pid": os.getpid(), "until": time.time() + seconds, "token": self.token}

    def _is_held(self) -> bool:
        record = read_cached_record(self.location) or {}
        return record.get("token") == self.token and _leases(self.folder)[-1:] == [self.name]

    def renew(self, seconds: float) -> None:
        """Have the lease end that long from now, unless it is another's."""
        if self._is_held():
            write_record(self.location, record := self._record(seconds))
            self.until = record["until"]

    def check(self) -> None:
        """Refuse to go on without the lease, or with little of it left."""
        if self.until < time.time() + LEASE_SECONDS / 2:  # renewals have been failing
            self.renew(LEASE_SECONDS)
        if not self._is_held():
            raise BusyError(
                f"This run lost its lease on the write lock, so it has published nothing. {self.busy}"
            )


@contextmanager
def _leased(folder: str, busy: BusyError) -> Iterator[Callable[[], None]]:
    lease = _Lease(folder, busy)
    ended = threading.Event()

    def renew() -> None:
        while not ended.wait(LEASE_SECONDS / 6):
            # Drivers raise their own types; `check` sees it if no renewal gets through.
            with suppress(Exception):
                lease.renew(LEASE_SECONDS)

    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield lease.check
    finally:
        ended.set()
        renewer.join()
        with suppress(Exception):  # it expires by itself
            lease.renew(-LEASE_SECONDS)
