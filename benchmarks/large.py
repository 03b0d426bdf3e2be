"""What `features: auto` gains from more rows, on simulated shops and items, beside LightGBM.

python -m benchmarks.large [ROWS ...]
"""

import argparse
import time

import dask
import lightgbm
import numpy as np
import pandas as pd

import blr_dask

SHOPS = 150
ITEMS = 700
NOISE = 0.7
TEST_ROWS = 200_000


def sales(rows: int) -> pd.DataFrame:
    """y = a[shop] + b[item] + 0.5·c[shop, item] + 0.4·d[item]·price + sin 2x + noise, for standard normal a to d."""
    random = np.random.default_rng(0)
    a = random.normal(size=SHOPS)
    b, d = random.normal(size=(2, ITEMS))
    c = random.normal(size=(SHOPS, ITEMS))
    shop = random.integers(SHOPS, size=rows)
    item = random.integers(ITEMS, size=rows)
    price = random.normal(size=rows)
    x = random.uniform(-2, 2, rows)
    mean = a[shop] + b[item] + 0.5 * c[shop, item] + 0.4 * d[item] * price + np.sin(2 * x)
    return pd.DataFrame(
        {
            "shop": pd.Categorical.from_codes(shop, [f"shop {each}" for each in range(SHOPS)]),
            "item": pd.Categorical.from_codes(item, [f"item {each}" for each in range(ITEMS)]),
            "price": price,
            "x": x,
            "y": random.normal(mean, NOISE),
        }
    )


def measure(rows: int) -> str:
    """A row of the table: test RMSEs, the coverage of our 90% intervals, and the CPU seconds of each fit."""
    table = sales(TEST_ROWS + rows)
    test, train = table.iloc[:TEST_ROWS], table.iloc[TEST_ROWS:]
    actual = test["y"].to_numpy()

    start = time.process_time()
    model = blr_dask.fit(train, target="y", features="auto")
    seconds = time.process_time() - start
    found = model.predict(test, interval=0.9).compute()
    error = np.sqrt(np.mean((found["y_mean"].to_numpy() - actual) ** 2))
    coverage = float(((found["y_lower"] <= actual) & (actual <= found["y_upper"])).mean())
    cells = [f"{rows:,}", f"{error:.3f}", f"{coverage:.1%}", f"{seconds:.0f}"]

    for trees, leaves in ((100, 31), (500, 255)):
        start = time.process_time()
        peer = lightgbm.LGBMRegressor(n_estimators=trees, num_leaves=leaves, n_jobs=1, verbose=-1)
        peer.fit(train.drop(columns="y"), train["y"])
        seconds = time.process_time() - start
        error = np.sqrt(np.mean((peer.predict(test.drop(columns="y")) - actual) ** 2))
        cells += [f"{error:.3f}", f"{seconds:.0f}"]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    """Print a Markdown table. LightGBM runs with its defaults, and with 500 trees of 255 leaves."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", type=int, default=[600_000, 3_000_000])
    sizes = parser.parse_args().rows
    print("| Rows | Auto | Coverage | Seconds | LightGBM | Seconds | Large LightGBM | Seconds |")
    print("|--:|--:|--:|--:|--:|--:|--:|--:|")
    with dask.config.set(scheduler="synchronous"):
        for rows in sizes:
            print(measure(rows), flush=True)


if __name__ == "__main__":
    main()
