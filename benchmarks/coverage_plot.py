"""The plot in docs/noise.md: how often the flights job's 90% intervals hold, with constant and with learned noise."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

import blr_dask
from blr_dask.cli.flights import flights_frames
from blr_dask.report.canvas import BLUE, INK, ORANGE

IMAGE = Path(__file__).parents[1] / "docs" / "images" / "coverage.png"
LEVEL = 0.9
BANDS = {"distance": [400, 750, 1100, 2000]}
FEATURES = [
    {"kind": "spline", "columns": ["distance"], "size": 20},
    {"kind": "spline", "columns": ["month", "hour"], "size": 10},
    {"kind": "categorical", "columns": ["carrier", "origin", "dest"]},
]
MODELS: dict[str, dict[str, Any]] = {
    "Constant noise, normal intervals": {},
    "Learned noise, calibrated intervals": {
        "noise": {"kind": "learned", "features": FEATURES},
        "holdout": 0.1,
        "intervals": "calibrated",
    },
}


def draw(results: dict[str, dict[str, Any]]) -> Figure:
    figure = Figure((9.2, 3.4), layout="constrained")
    panels = figure.subplots(1, len(results), sharey=True)
    for axes, (name, figures), colour in zip(panels, results.items(), (ORANGE, BLUE), strict=True):
        bands = figures["by"]["distance"]
        shares = [each["coverage"] for each in bands.values()]
        axes.axhline(LEVEL, color=INK, linewidth=0.8, linestyle="--")
        axes.vlines(range(len(bands)), LEVEL, shares, colour, linewidth=2.5)
        axes.plot(shares, "o", color=colour, markersize=8)
        for place, share in enumerate(shares):
            offset = (0, 12 if share > LEVEL else -14)
            axes.annotate(
                f"{share:.1%}", (place, share), offset, textcoords="offset points", ha="center", va="center"
            )
        axes.set_title(name, color=colour, fontsize=11, fontweight="bold", loc="left")
        axes.set_xticks(
            range(len(bands)), [label.replace(" to ", "–").replace("up–", "up to ") for label in bands]
        )
        axes.set(xlabel="distance in miles", xlim=(-0.5, len(bands) - 0.5), ylim=(0.7, 1.03))
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.tick_params(length=0, labelsize=9)
        axes.spines[:].set_visible(False)
        axes.set_facecolor("#f6f8fa")
    panels[0].set_ylabel(f"test flights inside their {LEVEL:.0%} interval")
    return figure


def main() -> None:
    train, test = flights_frames()
    results = {}
    for name, keys in MODELS.items():
        model = blr_dask.fit(train, target="air_time", features=FEATURES, **keys)
        found = results[name] = model.evaluate(test, interval=LEVEL, bins=BANDS)["targets"]["air_time"]
        print(f"{name}, on {found['rows']:,} test rows")
        print(f"  RMSE {found['rmse']:.3f}   NLPD {found['nlpd']:.4f}   coverage {found['coverage']:.1%}")
        for label, each in found["by"]["distance"].items():
            print(f"  {label:>12} miles: coverage {each['coverage']:.1%}, width {each['width']:.1f} minutes")
    draw(results).savefig(IMAGE, dpi=150)
    print(f"Wrote {IMAGE}")


if __name__ == "__main__":
    main()
