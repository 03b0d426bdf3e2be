"""Compressed files, unpacked by decoders that fail on a stream that is cut short or damaged."""

import gzip
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa

from blr_dask.errors import BlrError, listing
from blr_dask.sources.storage import first_line

_PIECE_BYTES = 2**20
_FIRST_BYTES = {
    "gzip": rb"\x1f\x8b",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    "bz2": rb"BZh[1-9]1AY&SY",
    "xz": rb"\xfd7zXZ\x00",
    "lz4": rb"\x04\x22\x4d\x18",
    "zip": rb"PK(\x03\x04|\x05\x06)",
}
_SUFFIXES = {".gz": "gzip", ".zst": "zstd"} | {f".{codec}": codec for codec in _FIRST_BYTES}
_NOT_DATA = re.compile(
    r"(^|/)(\.|__MACOSX/|(readme|licen[cs]e)[^/]*$)|(/|\.md|\.pdf|\.html?)$", re.IGNORECASE
)


def codec_of(path: Path, place: str) -> str | None:
    """The compression that the file's first bytes show, or else that its name at `place` claims."""
    with path.open("rb") as file:
        start = file.read(10)
    shown = (codec for codec, pattern in _FIRST_BYTES.items() if re.match(pattern, start))
    return next(shown, _SUFFIXES.get(PurePosixPath(place).suffix.lower()))


def decompressed(path: Path, codec: str, place: str) -> Iterator[bytes]:
    """The file's content, in pieces. It is sound only if the last piece is reached."""
    try:
        if codec == "xz":
            yield from _unpack_xz(path)
        elif codec == "zip":
            with zipfile.ZipFile(path) as archive:
                yield from _pieces(archive.open(_only_table(archive, place)))
        elif codec == "gzip":
            yield from _pieces(gzip.GzipFile(path))
        else:
            yield from _pieces(pa.input_stream(path, compression=codec))
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise BlrError(
            f"{place} is cut short or damaged, as its {codec} stream shows: {first_line(error)}. "
            "Fetch or write it again."
        ) from None


def _pieces(stream: Any) -> Iterator[bytes]:
    with stream:
        while piece := stream.read(_PIECE_BYTES):
            yield piece


def _unpack_xz(path: Path) -> Iterator[bytes]:
    """`lzma.open` would take a damaged second stream for trailing bytes, and end without a word."""
    decoder = lzma.LZMADecompressor()
    for piece in _pieces(path.open("rb")):
        while piece or not (decoder.eof or decoder.needs_input):
            if decoder.eof:
                piece = piece.lstrip(b"\0")  # the format lets zeros follow a stream
                if not piece:
                    break
                decoder = lzma.LZMADecompressor()
            yield decoder.decompress(piece, _PIECE_BYTES)
            piece = decoder.unused_data
    if not decoder.eof:
        raise EOFError("it has no end")


def _only_table(archive: zipfile.ZipFile, place: str) -> str:
    names = [name for name in archive.namelist() if not _NOT_DATA.search(name.removeprefix("./"))]
    if not names:
        raise BlrError(f"The archive {place} holds no data file. Check the path.")
    if len(names) > 1:
        raise BlrError(
            f"The archive {place} holds several files: {listing(names)}. Unpack it, and name the folder "
            "or the file that you mean."
        )
    return names[0]
