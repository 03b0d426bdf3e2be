"""What no program could beat: decoding the store, and BLAS syrk, each with nothing else to do."""

from pathlib import Path

import numpy as np
from distributed import Client
from numcodecs import Zstd
from scipy.linalg.blas import dsyrk

from benchmarks.workloads import CHUNK


def _decode(store: Path, columns: list[str], chunk: int) -> None:
    codec, buffer = Zstd(), np.empty(CHUNK)
    for name in columns:
        codec.decode((store / name / "c" / str(chunk)).read_bytes(), buffer)


def reading(client: Client, store: Path, columns: list[str], rows: int) -> None:
    """Straight from the chunk files into one buffer, which is faster than zarr-python."""
    client.gather([client.submit(_decode, store, columns, n, pure=False) for n in range(-(-rows // CHUNK))])


def _syrk(size: int, rows: int) -> None:
    tile = np.asfortranarray(np.random.default_rng(0).random((1000, size)))
    gram = np.zeros((size, size), order="F")
    for _ in range(rows // len(tile)):
        dsyrk(1.0, tile, beta=1.0, c=gram, trans=1, overwrite_c=True)


def syrk(client: Client, size: int, rows: int) -> None:
    client.gather([client.submit(_syrk, size, rows // 2, pure=False) for _ in range(2)])
