"""python -m benchmarks.cold: `blr fit` as a user runs it, from the start of the process to its end."""

import argparse
import compileall
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import yaml

import blr_dask
from benchmarks import peers
from benchmarks.measure import Timing, ratio, timed
from benchmarks.workloads import ADDITIVE, Workload

_IMPORTS = "import dask.array, xarray, zarr, scipy.linalg, numba, pyarrow.parquet"
_SMALL_ROWS = 2000


def _python(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, *arguments], capture_output=True, check=True)


def _fit(workload: Workload, folder: Path) -> Timing:
    """Each fit has an empty model folder. The warm-up fills Numba's cache, as the first run after installing does."""
    model, job = folder / "cold-model", folder / "cold.yaml"
    job.write_text(yaml.safe_dump(workload.keys(folder, model=str(model))))

    def fit() -> None:
        _python("-m", "blr_dask", "fit", job)
        shutil.rmtree(model)

    shutil.rmtree(model, ignore_errors=True)
    return timed("`blr fit`, the whole process", workload.rows, fit, repeats=3)


def small(folder: Path) -> None:
    """A fit of a few rows, against only importing the libraries."""
    ours = _fit(replace(ADDITIVE, rows=_SMALL_ROWS), folder)
    imports = timed("only importing the libraries", _SMALL_ROWS, partial(_python, "-c", _IMPORTS), repeats=3)
    print(
        f"  => a small fit costs {ours.seconds / imports.seconds:.2f} imports (target: at most 2)", flush=True
    )


def additive(folder: Path) -> None:
    """The additive workload, against `bam` on rows that R already holds."""
    ours = _fit(ADDITIVE, folder)
    bam, _ = peers.bam(ADDITIVE.frame(folder, 0, ADDITIVE.rows), folder, _SMALL_ROWS)
    ratio(ours, bam, 4)


def main() -> None:
    """Run both cases, or the named one."""
    cases = {"small": small, "additive": additive}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?", choices=list(cases))
    parser.add_argument("--folder", type=Path, default=Path(__file__).parent / "data", help="for the tables")
    arguments = parser.parse_args()
    (folder := arguments.folder.resolve()).mkdir(parents=True, exist_ok=True)
    compileall.compile_dir(Path(blr_dask.__file__).parent, quiet=1)  # as pip does for the libraries
    for name in [arguments.name] if arguments.name else cases:
        print(name, flush=True)
        cases[name](folder)


if __name__ == "__main__":
    main()
