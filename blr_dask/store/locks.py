"""One writer at a time, and never a lock that outlives its run."""

import json
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from blr_dask.errors import BlrError
from blr_dask.locations import filesystem, is_url, redact
from blr_dask.store.files import entries, read_json, remove, write_json

LEASE_SECONDS = 120.0


def _busy(what: str) -> BlrError:
    return BlrError(f"Another run is writing {redact(what)}. Try again when it has ended.")


@contextmanager
def locked(location: str, what: str) -> Iterator[Callable[[], None]]:
    """Hold the lock at `location`, or refuse. Call the yielded check just before publishing."""
    if is_url(location):
        with _leased(location, what) as check:
            yield check
        return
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
        raise _busy(what) from None
    try:
        yield lambda: None
    finally:
        lock.release()


def machine() -> str:
    """Where a process id has its meaning. Containers may share a host name, and not their processes."""
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()} {namespace.stat().st_ino if namespace.exists() else ''}"


def _is_live(lease: dict | None) -> bool:
    if not lease or lease["until"] < time.time():
        return False
    if lease["host"] != machine():
        return True
    try:
        return psutil.Process(lease["pid"]).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@contextmanager
def _leased(location: str, what: str) -> Iterator[Callable[[], None]]:
    """Leases are numbered, and created only if absent, so that of two runs taking over just one succeeds."""

    def lease(seconds: float) -> dict:
        return {"host": machine(), "pid": os.getpid(), "until": time.time() + seconds}

    earlier = entries(location)
    if earlier and _is_live(read_json(f"{location}/{earlier[-1]}")):
        raise _busy(what)
    name = f"{int(earlier[-1]) + 1 if earlier else 1:09d}"
    files, path = filesystem(f"{location}/{name}")
    try:
        files.pipe_file(path, json.dumps(lease(LEASE_SECONDS)).encode(), mode="create")
    except FileExistsError:
        raise _busy(what) from None
    for each in earlier:
        remove(f"{location}/{each}")

    def check() -> None:
        if entries(location)[-1:] != [name]:
            raise _busy(what)

    def renew() -> None:
        while not ended.wait(LEASE_SECONDS / 6):
            with suppress(OSError):  # the next renewal may get through, and `check` sees it if none does
                write_json(f"{location}/{name}", lease(LEASE_SECONDS))

    ended = threading.Event()
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        check()
        yield check
    finally:
        ended.set()
        renewer.join()
        with suppress(OSError):  # it expires by itself
            write_json(f"{location}/{name}", lease(-LEASE_SECONDS))
