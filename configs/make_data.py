"""Writes the table and the matrices that the example jobs read: python configs/make_data.py"""

from pathlib import Path

import numpy as np
import pandas as pd

SENSORS, HOURS = 8, 2500


def main(folder: Path) -> None:
    """Made-up hourly readings from a few sensors, one sensor after another."""
    random, rows = np.random.default_rng(0), SENSORS * HOURS
    sensor, hour = np.divmod(np.arange(rows), HOURS)
    load, humidity, wind = random.uniform(0, 1, (3, rows))
    error = random.standard_normal(rows)
    for row in range(1, rows):
        error[row] = 0.6 * error[row - 1] + 0.8 * error[row]
    error_variance = (0.3 + load) ** 2
    trend = 20 + 3 * np.sin(2 * np.pi * hour / 24) + (4 + sensor / 4) * load - 2 * humidity**2 + sensor % 3
    readings = {
        "time": pd.Timestamp("2026-01-01") + pd.to_timedelta(hour, "h"),
        "sensor": [f"S{each}" for each in sensor],
        "load": load,
        "humidity": humidity,
        "wind": wind,
        "error_variance": error_variance,
        "temperature": trend + error * np.sqrt(error_variance),
        "power": random.normal(100 + 50 * load * wind, 5),
    }
    folder.mkdir(exist_ok=True)
    pd.DataFrame(readings).to_parquet(folder / "readings.parquet")
    np.save(folder / "block.npy", 0.6 ** np.abs(np.subtract.outer(np.arange(20), np.arange(20))))


if __name__ == "__main__":
    main(Path(__file__).parent / "data")
