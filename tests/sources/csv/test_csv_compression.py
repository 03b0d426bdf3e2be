import bz2
import gzip
import io
import lzma
import tarfile
import zipfile

import pyarrow as pa
import pytest

from blr_dask.errors import BlrError

ROWS = 3000
TEXT = ("x,y\n" + "".join(f"{row},{row % 7}\n" for row in range(ROWS))).encode()


def zipped(data, **others):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in (others | {"data/t.csv": data}).items():
            archive.writestr(name, content)
    return buffer.getvalue()


STREAMS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    "lz4": lambda data: pa.compress(data, "lz4", asbytes=True),
}
PACKERS = STREAMS | {"zip": zipped}


@pytest.fixture
def column(read, tmp_path):
    def written_and_read(name, data):
        (tmp_path / name).write_bytes(data)
        return read(tmp_path / name, ["x"]).numbers["x"].tolist()

    return written_and_read


def flipped(data, position):
    return data[:position] + bytes([data[position] ^ 0x10]) + data[position + 1 :]


@pytest.mark.parametrize("suffix", PACKERS)
def test_a_stream_must_end_soundly(column, suffix):
    packed = PACKERS[suffix](TEXT)
    assert column("whatever.csv", packed) == list(range(ROWS))
    for length in len(packed) - 1, len(packed) - 10, len(packed) // 2, 3:
        with pytest.raises(BlrError, match=rf"{length}\.csv\.{suffix} is cut short or damaged"):
            column(f"{length}.csv.{suffix}", packed[:length])


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zip"])
def test_checksums_are_verified(column, suffix):
    packed = PACKERS[suffix](TEXT)
    with pytest.raises(BlrError, match="damaged"):
        column(f"t.csv.{suffix}", flipped(packed, len(packed) // 2))


@pytest.mark.parametrize("suffix", STREAMS)
def test_streams_end_to_end_are_all_read_or_none(column, suffix):
    first, second = STREAMS[suffix](TEXT[:5000]), STREAMS[suffix](TEXT[5000:])
    assert column(f"a.csv.{suffix}", first + second) == list(range(ROWS))
    with pytest.raises(BlrError, match="damaged"):
        column(f"b.csv.{suffix}", first + flipped(second, 0))


def test_an_archive_holds_one_table(column):
    extras = {"README.txt": "About", "__MACOSX/._t.csv": "", "data/": ""}
    assert column("a.zip", zipped(TEXT, **extras)) == list(range(ROWS))
    with pytest.raises(BlrError, match=r"several files: more, data/t\.csv"):
        column("b.zip", zipped(TEXT, more=TEXT))
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        member = tarfile.TarInfo("t.csv")
        member.size = len(TEXT)
        archive.addfile(member, io.BytesIO(TEXT))
    with pytest.raises(BlrError, match="tar archive"):
        column("c.csv.gz", buffer.getvalue())
