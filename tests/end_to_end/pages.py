"""Follows a page of the manual as a reader would, from its own text.

A `yaml` block is written to the file that its first line names. Each line of an `sh` block is run, and must exit
with 0 unless it ends in `# exits with N`. The `python` blocks of a page share a namespace. A `text` block is an
excerpt of what the block before it printed: it may leave out lines and words, and round numbers, but not leave out
that there was a warning.
"""

import io
import os
import re
import shlex
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from unittest.mock import patch

import pytest
from markdown_it import MarkdownIt

from blr_dask import cli
from tests.end_to_end.harness import BIN, ROOT

# These set up an environment, run until stopped, or take minutes. CI and the other tests of this folder run them.
LEFT_OUT = ("git clone", "make", "pip install", "source", "blr serve", "blr demo")
_NUMBER = re.compile(r"-?\d[\d,]*(\.\d+)?(e[-+]\d+)?%?")


def _is_same(shown, printed):
    if not (_NUMBER.fullmatch(shown) and _NUMBER.fullmatch(printed)):
        return shown == printed
    decimals = len(shown.removesuffix("%").partition(".")[2])
    ours, theirs = (float(each.removesuffix("%").replace(",", "")) for each in (shown, printed))
    return shown.endswith("%") == printed.endswith("%") and abs(ours - theirs) <= 0.6 * 10**-decimals


def _is_part(shown, printed):
    words = iter(printed.split())
    return all(any(_is_same(word, each) for each in words) for word in shown.split() if word != "...")


def is_excerpt(shown, printed):
    """Whether the lines shown are parts of those printed, in order. Several may come from one long line."""
    lines = printed.splitlines()
    for line in shown.splitlines():
        while lines and not _is_part(line, lines[0]):
            del lines[0]
    return bool(lines) and ("Warning:" in shown) == ("Warning:" in printed)


def _in_this_process(line):
    """`blr`, without the seconds that it takes to import."""
    out, err = io.TextIOWrapper(io.BytesIO(), write_through=True), io.StringIO()
    command, _, path = line.partition(" > ")
    with (
        patch.object(sys, "argv", shlex.split(command, comments=True)),
        redirect_stdout(out),
        redirect_stderr(err),
        pytest.raises(SystemExit) as ended,
    ):
        cli.main()
    if path:
        Path(shlex.split(path)[0]).write_bytes(out.buffer.getvalue())
    return ended.value.code, err.getvalue() + out.buffer.getvalue().decode()


def _in_a_shell(line):
    environment = {**os.environ, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", "PYTHONPATH": str(ROOT)}
    done = subprocess.run(line, shell=True, env=environment, capture_output=True, text=True, timeout=600)
    return done.returncode, done.stderr + done.stdout


def _run_line(line):
    if line.startswith(LEFT_OUT):
        return ""
    is_one_step = line.startswith("blr ") and not line.startswith("blr run")
    status, printed = _in_this_process(line) if is_one_step else _in_a_shell(line)
    wanted = re.search(r"# exits with (\d)$", line)
    assert status == (int(wanted[1]) if wanted else 0), f"{line}\n{printed}"
    return printed


def _run_block(block, names):
    if block.info == "sh":
        return "".join(map(_run_line, block.content.splitlines()))
    if block.info == "python":
        with redirect_stdout(io.StringIO()) as printed, redirect_stderr(printed):
            exec(block.content, names)
        return printed.getvalue()
    named = re.match(r"# (\S+\.yaml)\n", block.content)
    assert block.info == "yaml" and named, f"Nothing says what to do with:\n{block.content}"
    Path(named[1]).write_text(block.content)
    return ""


def steps(page):
    """Runs each block in the current folder. Yields the block, its excerpt, its output and the Python names."""
    blocks = [each for each in MarkdownIt().parse((ROOT / page).read_text()) if each.type == "fence"]
    names = {}
    for block, after in zip(blocks, [*blocks[1:], None], strict=True):
        if block.info != "text":
            shown = after.content if after and after.info == "text" else ""
            yield block, shown, _run_block(block, names), names


def follow(page):
    """Runs a page, holds its excerpts to what was printed, and returns the names that its Python left."""
    names = {}
    for block, shown, printed, names in steps(page):  # noqa: B007
        assert is_excerpt(shown, printed or "\n"), f"{page}, line {block.map[0] + 1}, printed:\n{printed}"
    return names
