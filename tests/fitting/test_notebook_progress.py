import sys
import threading
from types import SimpleNamespace

import pytest

from blr_dask.execution import notebook
from blr_dask.execution.progress import Meter


class Cell:
    """IPython's `display`, and the handle that it returns."""

    def __init__(self):
        self.shown, self.has_rows = [], threading.Event()

    def update(self, data, **_):
        self.shown.append(data["text/html"])
        if "rows" in data["text/html"]:
            self.has_rows.set()
        return self


@pytest.fixture
def cell(monkeypatch):
    cell = Cell()
    monkeypatch.setitem(
        sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: SimpleNamespace(kernel=1))
    )
    monkeypatch.setitem(sys.modules, "IPython.display", SimpleNamespace(display=cell.update))
    return cell


def test_a_long_pass_shows_its_rows_and_a_failure_clears_the_bar(cell, monkeypatch):
    monkeypatch.setattr(notebook, "QUIET_SECONDS", 0)
    with pytest.raises(KeyError), notebook.notebook_progress():
        Meter("Scanning <b>", 4000).show(1000)
        assert cell.has_rows.wait(60)
        raise KeyError
    assert cell.shown[-2].startswith(
        '<progress value="0.250"></progress> Scanning &lt;b&gt;: 1,000 of 4,000 rows'
    )
    assert cell.shown[-1] == ""


def test_a_short_fit_shows_nothing_and_a_terminal_is_not_watched(cell, monkeypatch):
    monkeypatch.setattr(notebook, "QUIET_SECONDS", 600)
    with notebook.notebook_progress():
        assert Meter("Fitting", 10).topic
    monkeypatch.setattr(sys.modules["IPython"], "get_ipython", object)
    with notebook.notebook_progress():
        assert Meter("Fitting", 10).topic is None
    assert cell.shown == []
