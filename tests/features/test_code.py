"""The digest of a custom function changes with all that decides its features, and with nothing else."""

import importlib
import sys

import numpy as np
import pytest

from blr_dask.features.custom import is_unchanged, module_digest, source_digest

FILES = {
    "mine.py": """
import functools, logging, pathlib
import numpy as np
import near
from kit.parts import scaled

LOG, CACHE = logging.getLogger("mine"), {}
SHIFT = float(pathlib.Path(__file__).with_name("shift.txt").read_text())

def plain(a):
    import late
    LOG.debug("called")
    CACHE[len(CACHE)] = a
    return scaled(a) + SHIFT

class Shifter:
    def __init__(self, by):
        self.by = by
    def __call__(self, a):
        return a + self.by

def shifter(by):
    return lambda a: a + by

closed, held, bound = shifter(np.array([SHIFT])), Shifter(SHIFT), functools.partial(np.add, SHIFT)
cached = functools.wraps(closed)(lambda a: closed(a))
""",
    "near.py": "import far",
    "far.py": "import near",
    "late.py": "",
    "kit/__init__.py": "",
    "kit/parts.py": "from . import units\ndef scaled(a): return a * units.K",
    "kit/units.py": "K = 2",
    "shift.txt": "1",
    "alone.py": "import numpy as np\nK = 2\ndef f(a): return np.sin(K * a)",
}


@pytest.fixture
def afresh(tmp_path, monkeypatch):
    """Writes the modules, and gives the digest that a new process would find."""
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        for name in FILES:
            sys.modules.pop(name.removesuffix(".py").removesuffix("/__init__").replace("/", "."), None)
        importlib.invalidate_caches()

    yield lambda function: forget() or source_digest(function)
    forget()


@pytest.mark.parametrize(
    ("function", "name"),
    [("plain", name) for name in FILES if name != "alone.py"]
    + [(function, "shift.txt") for function in ("closed", "held", "bound", "cached")],
)
def test_a_change_in_a_module_or_a_held_value_changes_the_digest(afresh, tmp_path, function, name):
    before = afresh(f"mine:{function}")
    (tmp_path / "alone.py").write_text("")
    assert afresh(f"mine:{function}") == before
    (tmp_path / name).write_text(FILES[name] + ("0" if name == "shift.txt" else "\nCHANGED = 1"))
    assert afresh(f"mine:{function}") != before and not is_unchanged(f"mine:{function}", before)


def test_running_a_function_leaves_its_digest(afresh):
    before = afresh("mine:plain")
    sys.modules["mine"].plain(np.ones((2, 1)))
    assert source_digest("mine:plain") == source_digest(sys.modules["mine"].plain) == before


def test_the_digests_of_format_1_still_match(afresh):
    assert afresh("alone:f") == module_digest("alone:f")
    assert source_digest("numpy:sin") == module_digest("numpy:sin")
    assert is_unchanged("mine:plain", module_digest("mine:plain"))
