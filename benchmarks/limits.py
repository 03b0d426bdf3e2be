"""What no program could beat: decoding the store, and BLAS syrk, each with nothing else to do."""

from pathlib import Path

import numpy as np
import zarr
from distributed import Client
from numcodecs import Zstd
from scipy.linalg.blas import dsyrk

from benchmarks.workloads import CHUNK


def _decode(store: Path, columns: list[str], chunk: int) -> None:
    codec, buffer = Zstd(), np.empty(CHUNK)
    for name in columns:
        codec.decode((store / name / "c" / str(chunk)).read_bytes(), buffer)


def _read(store: Path, columns: list[str], chunk: int) -> None:
    for name in columns:
        zarr.open_array(store / name, mode="r")[chunk * CHUNK : (chunk + 1) * CHUNK]


def reading(client: Client, store: Path, columns: list[str], rows: int, raw: bool) -> None:
    """With zarr-python, or if `raw` straight from the chunk files into one buffer that stays in cache."""
    work = _decode if raw else _read
    client.gather([client.submit(work, store, columns, n, pure=False) for n in range(-(-rows // CHUNK))])


def _syrk(size: int, rows: int) -> None:
    tile = np.asfortranarray(np.random.default_rng(0).random((1000, size)))
    gram = np.zeros((size, size), order="F")
    for _ in range(rows // len(tile)):
        dsyrk(1.0, tile, beta=1.0, c=gram, trans=1, overwrite_c=True)


def syrk(client: Client, size: int, rows: int) -> None:
    client.gather([client.submit(_syrk, size, rows // 2, pure=False) for _ in range(2)])
