"""Bytes and versions of stored objects. Passing faults of a remote store are retried."""

import contextvars
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import tenacity
from fsspec.spec import AbstractBufferedFile

from blr_dask.errors import BlrError
from blr_dask.locations import filesystem, is_url, redact

T = TypeVar("T")
R = TypeVar("R")
Version = tuple[Any, ...] | None

REQUESTS_AT_ONCE = 16
_LASTING = (BlrError, FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError)
_SAME_SCHEMES = {"s3a": "s3", "gcs": "gs", "abfs": "az", "abfss": "az", "ssh": "sftp"}
_VERSION_KEYS = (
    "ETag",
    "etag",
    "generation",
    "mtime",
    "LastModified",
    "Last-Modified",
    "last_modified",
    "created",
)


def _is_passing(error: BaseException) -> bool:
    """Drivers raise their own types for a dropped connection, so name what cannot pass instead."""
    bad_data = (ValueError, TypeError, LookupError, RuntimeError, MemoryError)
    return isinstance(error, Exception) and not isinstance(error, _LASTING + bad_data)


RETRYING = tenacity.Retrying(
    retry=tenacity.retry_if_exception(_is_passing),
    stop=tenacity.stop_after_attempt(5),
    wait=tenacity.wait_random_exponential(multiplier=0.25, max=5),
    reraise=True,
)


def retried(location: str, call: Callable[..., R], *arguments: Any, **keys: Any) -> R:
    """The call's result, tried again after a passing fault if the location is remote."""
    if not is_url(location):
        return call(*arguments, **keys)
    return RETRYING.copy()(call, *arguments, **keys)


def first_line(error: BaseException) -> str:
    """The start of an error's message, free of credentials."""
    return redact((str(error).strip() or type(error).__name__).splitlines()[0]).rstrip(".")


@contextmanager
def reading(location: str, what: str) -> Iterator[None]:
    """Explain a library's failure. An outage stays an OSError, since trying later may mend it."""
    try:
        yield
    except (BlrError, MemoryError, Warning, AttributeError, NameError):
        raise
    except Exception as error:
        cause = f"Cannot read {redact(location)} as {what}: {first_line(error)}."
        if isinstance(error, PermissionError) or "Credentials" in type(error).__name__:
            raise BlrError(f"{cause} Check the permissions and the credentials.") from None
        driver_fault = not isinstance(error, OSError) or error.errno or isinstance(error, ConnectionError)
        if is_url(location) and _is_passing(error) and driver_fault:
            raise OSError(f"{cause} Check that the store can be reached.") from None
        raise BlrError(f"{cause} Check that it is there, whole, and in that format.") from None


def concurrently(location: str, call: Callable[[T], R], items: Sequence[T]) -> Iterable[R]:
    """`call` on every item, in order. Remote calls overlap, a bounded number at a time."""
    if not is_url(location) or len(items) == 1:
        yield from map(call, items)
        return
    context = contextvars.copy_context()
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        for first in range(0, len(items), REQUESTS_AT_ONCE):
            yield from pool.map(
                lambda item: context.copy().run(call, item), items[first : first + REQUESTS_AT_ONCE]
            )


_sharing: contextvars.ContextVar[Callable[..., Iterable[Any]]] = contextvars.ContextVar(
    "sharing", default=concurrently
)


@contextmanager
def sharing_calls(runner: Callable[..., Iterable[Any]]) -> Iterator[None]:
    """Within this, `in_bulk` leaves its calls to `runner`, which has the arguments of `concurrently`."""
    token = _sharing.set(runner)
    try:
        yield
    finally:
        _sharing.reset(token)


def in_bulk(location: str, call: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """As `concurrently`, for calls that may run in another process, and so can be pickled and need no context."""
    return list(_sharing.get()(location, call, items))


def content(location: str) -> bytes | None:
    """The object's bytes, or None when it is absent."""
    try:
        if not is_url(location):
            with open(location, "rb", buffering=0) as file:  # noqa: PTH123 (a Path costs as much as the read)
                return file.read()
        fs, path = filesystem(location)
        return retried(location, fs.cat_file, path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def read_range(location: str, start: int, end: int | None) -> bytes:
    """Bytes start:end of the object. A negative start counts from its end."""
    fs, path = filesystem(location)
    return retried(location, fs.cat_file, path, start=start, end=end)


class RemoteFile(AbstractBufferedFile):
    """A remote object as a file. Each request is retried, so a passing fault does not cost the rows read."""

    def __init__(self, location: str, cache_type: str = "none") -> None:
        self.location = location
        fs, path = filesystem(location)
        size = retried(location, fs.size, path)
        super().__init__(fs, path, block_size=2**20, cache_type=cache_type, size=size)

    def _fetch_range(self, start: int, end: int) -> bytes:
        end = min(end, self.size)
        return read_range(self.location, start, end) if start < end else b""


def version(location: str) -> Version:
    """The object's size and more, which change whenever it is written; None when it is absent."""
    try:
        if not is_url(location):
            status = os.stat(location)  # noqa: PTH116 (a Path costs more than the call)
            return status.st_size, status.st_mtime_ns, status.st_ctime_ns
        fs, path = filesystem(location)
        info = retried(location, fs.info, path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    # A store that reports no version must never look unchanged.
    return info.get("size"), next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), os.urandom(8))


def arrival(location: str) -> float:
    """When the object came to be where it is, in seconds. A copy on a disk may have kept an older `mtime`."""
    if not is_url(location):
        return Path(location).stat().st_ctime
    fs, path = filesystem(location)
    try:
        return float(retried(location, fs.modified, path).timestamp())
    except NotImplementedError:
        return 0.0


def has_changed(location: str, seen: Version) -> bool:
    """Whether the object is known to be in another version than `seen`."""
    with reading(location, "a file"):
        now = version(location)
    if now and seen and isinstance(now[1], bytes):  # a store without versions
        return now[0] != seen[0]
    return now != seen


def changed_error(location: str) -> BlrError:
    """The error for rows that would be partly old and partly new."""
    return BlrError(f"{redact(location)} changed while it was being read. Run the job again.")


@contextmanager
def unchanged(location: str, seen: Version) -> Iterator[None]:
    """Refuse what is read within this, unless the object is in the version `seen` before and after."""
    if has_changed(location, seen):
        raise changed_error(location)
    try:
        yield
    except Exception:
        if not has_changed(location, seen):
            raise
        raise changed_error(location) from None  # which explains whatever went wrong
    if has_changed(location, seen):
        raise changed_error(location)


def identity(location: str) -> str:
    """The same text for every name of one file or store, links included. It holds for now: do not keep it."""
    if is_url(location):
        scheme, _, path = redact(location).partition("://")
        return f"{_SAME_SCHEMES.get(scheme, scheme)}://{path.rstrip('/')}"  # a//b and a/b are two keys
    try:
        status = os.stat(location.removeprefix("file://"))  # noqa: PTH116
    except OSError:
        return location
    return f"{status.st_dev}:{status.st_ino}" if status.st_ino else os.path.realpath(location)


def repr_digest(*parts: Any) -> str:
    """A hash of the parts as they print."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]
