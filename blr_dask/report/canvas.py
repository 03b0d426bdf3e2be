"""A plot that is yet to be drawn, and its drawing as SVG or PNG."""

import io
import re
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

from matplotlib import font_manager, style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import TightLayoutEngine

from blr_dask.report.ticks import shorten_large_ticks

BLUE = "#2563a8"
ORANGE = "#d9711c"
RED = "#c0262d"
GREY = "#8793a1"
INK = "#3b4654"
SERIES = (BLUE, ORANGE, "#2a9d78", "#b5478f", "#6f5bc4", "#b39b1e", "#46b1d6", INK)
MOST_ROWS = 20
WIDTH, HEIGHT = 4.9, 3.2  # inches
_WIDE_FONTS = ("Noto Sans CJK JP", "Arial Unicode MS", "Microsoft YaHei", "WenQuanYi Zen Hei")
_LOCK = threading.Lock()  # matplotlib's settings are global


@contextmanager
def styled() -> Iterator[None]:
    """Our settings in place of the user's, for one thread at a time."""
    with _LOCK, style.context(["default", _style()]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


@dataclass(frozen=True)
class Plot:
    """A title and a caption, as plain text, and the function that draws on empty axes."""

    title: str
    caption: str
    draw: Callable[[Axes], None]

    def draw_on(self, axes: Axes) -> None:
        """Draw it. The caller has entered `styled`, and makes room for the labels."""
        axes.locator_params(nbins=6, steps=[1, 2, 5, 10])
        self.draw(axes)
        shorten_large_ticks(axes.xaxis)
        shorten_large_ticks(axes.yaxis)

    def svg(self) -> str:
        """An element to put in a page. Its text stays text, so the reader's fonts draw any script."""
        text = self._saved("svg", 100, dict.fromkeys(("Creator", "Date", "Format", "Type"))).decode()
        start = re.search(r'<svg [^>]*(viewBox="[^"]*")[^>]*>', text)
        assert start
        return f"<svg {start[1]}>{text[start.end() :]}"

    def png(self) -> bytes:
        """A small image, whose bytes depend only on what it shows."""
        return self._saved("png", 110, {"Software": None})

    def _saved(self, kind: str, dpi: int, metadata: dict[str, Any]) -> bytes:
        with styled():
            figure = Figure((WIDTH, HEIGHT))
            self.draw_on(figure.add_subplot())
            TightLayoutEngine(pad=0.6).execute(figure)  # a figure that has an engine is drawn twice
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
        "font.size": 9.5,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.edgecolor": "#c3cad3",
        "axes.grid": True,
        "axes.axisbelow": True,
        "axes.formatter.limits": (-4, 7),
        "axes.formatter.useoffset": False,
        "grid.color": "#edf0f3",
        "legend.frameon": False,
        "legend.fontsize": 8.5,
        "lines.linewidth": 1.6,
        "xtick.major.size": 0,
        "ytick.major.size": 0,
        "date.converter": "concise",
        **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), INK),
    }
