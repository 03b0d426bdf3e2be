"""python -m benchmarks [NAME ...]: the four speed workloads, or the named ones."""

import argparse
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from benchmarks import nights, poisson, row, scale, serial, speed, workloads

SPEED = {
    "linear": (speed.linear, workloads.LINEAR),
    "basis": (speed.basis, workloads.BASIS),
    "additive": (speed.additive, workloads.ADDITIVE),
    "poisson": (poisson.poisson, workloads.COUNTS),
}
SCALE = {
    "billion": scale.billion,
    "lazy": scale.lazy,
    "chunks": scale.chunks,
    "features": scale.features,
    "nights": nights.nights,
    "backtest": nights.backtest,
    "serial": serial.serial,
    "row": row.row,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join([*SPEED, *SCALE]))
    parser.add_argument("--folder", type=Path, default=Path(__file__).parent / "data", help="for the tables")
    parser.add_argument("--share", type=float, default=1.0, help="of the usual rows")
    arguments = parser.parse_args()
    names, folder = arguments.names or list(SPEED), arguments.folder.resolve()
    if unknown := set(names) - {*SPEED, *SCALE}:
        parser.error(f"there is no benchmark {min(unknown)}")
    if len(names) > 1:  # a process for each, so that none inherits another's memory
        for name in names:
            options = ["--folder", str(folder), "--share", str(arguments.share)]
            subprocess.run([sys.executable, "-m", "benchmarks", name, *options], check=True)
        return
    folder.mkdir(parents=True, exist_ok=True)
    print(name := names[0], flush=True)
    if name in SPEED:
        run, workload = SPEED[name]
        run(replace(workload, rows=int(workload.rows * arguments.share)), folder)
    else:
        SCALE[name](folder, arguments.share)


if __name__ == "__main__":
    main()
