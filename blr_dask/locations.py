"""Paths and fsspec URLs."""

import os
import re
from pathlib import Path

import fsspec

from blr_dask.errors import BlrError, install_advice

# In Azure's URLs, a lone name before the @ is the container.
_NOT_AZURE = "".join(f"(?<!{scheme}://)" for scheme in ("abfs", "abfss", "az", "wasb", "wasbs"))
_USER_INFO = re.compile(rf"(?<=://)[^/\s@]*:[^\s@]*@|(?<=://){_NOT_AZURE}[^/\s@]+@")
# A `?` starts a query if `=` follows or the URL is of the web. Else it is a glob.
_QUERY = re.compile(r"(://[^\s?'\"]*)\?[^\s'\"]*=[^\s'\"]*|(https?://[^\s?'\"]*)\?[^\s'\"]+")


def is_url(location: str) -> bool:
    """Whether a location is on a remote store, and not a path."""
    return "://" in location and not location.startswith("file://")


def is_http(location: str) -> bool:
    """Whether a location is on a web server, which has files but no folders."""
    return location.startswith(("http://", "https://"))


def absolute(location: str | os.PathLike[str], start: Path | None = None) -> str:
    """A URL as it is; a path made absolute from `start`, since workers have their own working folder."""
    text = os.fspath(location)
    if is_url(text):
        return text.rstrip("/")
    text = re.sub(r"^file:(//localhost(?=/)|//|(?=/))", "", text)
    return os.path.normpath((start or Path.cwd()) / Path(text).expanduser())


def redact(text: str) -> str:
    """The text without the user, password or signed query of any URL in it."""
    return _QUERY.sub(r"\1\2", _USER_INFO.sub("", text)) if "://" in text else text


def filesystem(location: str) -> tuple[fsspec.AbstractFileSystem, str]:
    """The file system and the path within it. Listings are never cached: other processes write too."""
    if location.startswith(("sftp://", "ssh://")):  # its driver's one connection cannot serve several threads
        raise BlrError(
            f"Cannot open {redact(location)}: sftp is not supported. Mount the folder, with sshfs for "
            "example, or copy the files to a disk or an object store."
        )
    try:
        return fsspec.url_to_fs(location, **({"use_listings_cache": False} if is_url(location) else {}))
    except (ImportError, ValueError) as error:
        if isinstance(error, ImportError) and location.startswith(("s3://", "s3a://", "http://", "https://")):
            reason = f"that needs the `s3` extra. {install_advice('s3')}"
        else:
            reason = f"{redact(str(error))}. Check the URL's scheme and install its fsspec driver."
        raise BlrError(f"Cannot open {redact(location)}: {reason}") from None
