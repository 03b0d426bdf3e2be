"""A plot that is yet to be drawn, and its drawing as SVG or PNG."""

import io
import re
import threading
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any
from unicodedata import east_asian_width

from matplotlib import font_manager, style
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from blr_dask.report.text import short

BLUE, ORANGE, GREY, INK = "#2563a8", "#d9711c", "#8793a1", "#3b4654"
SERIES = (BLUE, ORANGE, "#2a9d78", "#b5478f", "#6f5bc4", "#b39b1e", "#46b1d6", INK)
MOST_ROWS = 20
_WIDTH, _HEIGHT, _LEFT = 4.9, 3.2, 0.72  # inches
_WIDE_FONTS = ("Noto Sans CJK JP", "Arial Unicode MS", "Microsoft YaHei", "WenQuanYi Zen Hei")
_LOCK = threading.Lock()  # matplotlib's settings are global


@dataclass(frozen=True)
class Plot:
    title: str
    caption: str
    draw: Callable[[Axes], None]

    def svg(self) -> str:
        """An element to put in a page. Its text stays text, so the reader's fonts draw any script."""
        text = self._saved("svg", 100, dict.fromkeys(("Creator", "Date", "Format", "Type"))).decode()
        start = re.search(r'<svg [^>]*(viewBox="[^"]*")[^>]*>', text)
        assert start
        return f"<svg {start[1]}>{text[start.end() :]}"

    def png(self) -> bytes:
        return self._saved("png", 110, {"Software": None})

    def _saved(self, kind: str, dpi: int, metadata: dict[str, Any]) -> bytes:
        with _LOCK, style.context(["default", _style()]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
            figure = Figure((_WIDTH, _HEIGHT))
            figure.subplots_adjust(_LEFT / _WIDTH, 0.15, 0.965, 0.945)
            axes = figure.add_subplot()
            axes.locator_params(axis="x", nbins=7, steps=[1, 2, 5, 10])
            self.draw(axes)
            figure.savefig(buffer := io.BytesIO(), format=kind, dpi=dpi, metadata=metadata)
        return buffer.getvalue()


@cache
def _style() -> dict[str, Any]:
    installed = set(font_manager.get_font_names())
    return {
        "text.parse_math": False,  # a name may hold dollar signs
        "svg.fonttype": "none",
        "svg.hashsalt": "blr-dask",
        "font.family": ["DejaVu Sans", *(name for name in _WIDE_FONTS if name in installed)],
        "font.size": 8.5,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.edgecolor": "#c3cad3",
        "axes.grid": True,
        "axes.axisbelow": True,
        "axes.formatter.limits": (-4, 7),
        "grid.color": "#edf0f3",
        "legend.frameon": False,
        "lines.linewidth": 1.6,
        "xtick.major.size": 0,
        "ytick.major.size": 0,
        "date.converter": "concise",
        **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), INK),
    }


def name_rows(axes: Axes, labels: Iterable[object]) -> None:
    """Label rows 0, 1, … from the top, and make room for the labels."""
    names = [short(each) for each in labels]
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.4, -0.6)
    ems = max(
        sum(1 if east_asian_width(c) == "W" else 0.72 if c.isupper() else 0.6 for c in n) for n in names
    )
    axes.figure.subplots_adjust(left=min(max(ems * 8.5 / 72 + 0.2, _LEFT) / _WIDTH, 0.55))


def write_ticks(axis: Axis, write: Callable[[float], str]) -> None:
    axis.set_major_formatter(FuncFormatter(lambda value, _: write(value)))
    axis.set_minor_formatter(FuncFormatter(lambda value, _: ""))
