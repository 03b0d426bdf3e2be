"""A CSV file in a form that DuckDB reads: local, in UTF-8, and plain, gzip or zstd."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from blr_dask.locations import filesystem, is_url, redact
from blr_dask.sources.csv.compression import codec_of, decompressed
from blr_dask.sources.storage import retried

_STREAMED = {"gzip": ".gz", "zstd": ".zst"}


@contextmanager
def local_copy(location: str, encoding: str, *, tidy: bool = False, verify: bool = False) -> Iterator[Path]:
    """The file in a temporary folder of its own, as a mere link where that will do.

    A `tidy` copy has one kind of line end, and no line of spaces. `verify` decodes to its end a stream that
    DuckDB is to unpack, since DuckDB reads what there is of one that is cut short.
    """
    place = redact(location)
    with tempfile.TemporaryDirectory(prefix="blr-csv-") as folder:
        path = Path(folder, "stored.csv")
        if is_url(location):
            fs, key = filesystem(location)
            retried(location, fs.get_file, key, str(path))
        else:  # DuckDB would take brackets or a star in the name for a pattern
            path.symlink_to(location)
        codec = codec_of(path, place)
        rewrites = tidy or encoding != "utf-8"
        if codec in _STREAMED and not rewrites:
            if verify:
                for _ in decompressed(path, codec, place):
                    pass
            path = path.rename(path.with_suffix(_STREAMED[codec]))
        elif codec:
            path = _unpacked_copy(path, codec, place)
        yield _rewritten_copy(path, encoding, tidy=tidy) if rewrites else path


def _unpacked_copy(path: Path, codec: str, place: str) -> Path:
    copy = path.with_name("unpacked.csv")
    with copy.open("wb") as out:
        out.writelines(decompressed(path, codec, place))
    path.unlink()
    return copy


def _rewritten_copy(path: Path, encoding: str, *, tidy: bool) -> Path:
    copy = path.with_name("rewritten.csv")
    with path.open(encoding=encoding) as lines, copy.open("w", encoding="utf-8") as out:
        # A line of spaces is emptied and not dropped, so that messages count lines as the user does.
        out.writelines("\n" if tidy and line.isspace() else line for line in lines)
    path.unlink()
    return copy
