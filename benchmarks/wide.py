"""CPU time of `features: auto` on 1,000 rows of many columns, of which five matter.

python -m benchmarks.wide [COLUMNS ...]
"""

import argparse
import time

import dask
import numpy as np
import pandas as pd

import blr_dask

ROWS = 1000
NOISE = 0.5


def table(columns: int, seed: int) -> pd.DataFrame:
    """Standard normal inputs. The target has two slopes, a curve and an interaction, spread among them."""
    random = np.random.default_rng(seed)
    inputs = random.standard_normal((ROWS, columns))
    a, b, c, d, e = inputs[:, np.linspace(0, columns - 1, 5).astype(int)].T
    target = a - b + np.sin(2 * c) + (1 + d) * (1 + e) / 2 + random.normal(0, NOISE, ROWS)
    return pd.DataFrame(inputs).add_prefix("x").assign(y=target)


def main() -> None:
    """Print a Markdown table, with a row for each width."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("columns", nargs="*", type=int, default=[1250, 2500, 5000])
    widths = parser.parse_args().columns
    print("| Columns | Whole fit, s | Test RMSE over the noise | Features |")
    print("|--:|--:|--:|--:|")
    with dask.config.set(scheduler="synchronous"):
        for columns in widths:
            train, test = table(columns, 0), table(columns, 1)
            start = time.process_time()
            model = blr_dask.fit(train, target="y", features="auto")
            seconds = time.process_time() - start
            error = np.sqrt(np.mean((model.predict(test).y_mean.to_numpy() - test.y) ** 2))
            features = model.posterior.sizes["feature"]
            print(f"| {columns:,} | {seconds:.0f} | {error / NOISE:.2f} | {features} |", flush=True)


if __name__ == "__main__":
    main()
