"""A job file's YAML as plain keys, with the overrides of `--set` applied."""

import os
import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from blr_dask.errors import BlrError
from blr_dask.locations import absolute, redact

MOST_DEPTH = 50
MOST_REPEATED = 1_000_000  # characters that aliases may add to a document

_KINDS = ("family", "prior", "noise", "features")  # where a bare name stands for {kind: name}
_ALTERNATIVES = {"source": "ahead", "ahead": "source"}


class _LimitError(yaml.MarkedYAMLError):
    """The document is valid YAML, but past a limit."""


class _Extent(NamedTuple):
    """A node's depth and length, with its aliases written out."""

    depth: int
    characters: int


class _Loader(yaml.SafeLoader):
    """A safe loader with limits. It refuses a repeated key, and reads `no`, `010` and dates as text."""

    def __init__(self, stream: bytes | str) -> None:
        super().__init__(stream)
        self._extents: dict[yaml.Node, _Extent] = {}
        self._depth = self._repeated = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        mark = self.peek_event().start_mark
        is_alias = self.check_event(yaml.AliasEvent)
        self._depth += 1
        self._refuse_depth(self._depth, mark)
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        if not is_alias:
            self._extents[node] = self._extent(node)
            return node
        if node not in self._extents:
            raise _LimitError(problem="this alias lies inside what it stands for", problem_mark=mark)
        self._refuse_depth(self._depth + self._extents[node].depth, mark)
        self._repeated += self._extents[node].characters
        if self._repeated > MOST_REPEATED:
            problem = f"aliases repeat more than the limit of {MOST_REPEATED:,} characters"
            raise _LimitError(problem=problem, problem_mark=mark)
        return node

    @staticmethod
    def _refuse_depth(depth: int, mark: Any) -> None:
        if depth > MOST_DEPTH:
            raise _LimitError(problem=f"it nests deeper than the limit of {MOST_DEPTH}", problem_mark=mark)

    def _extent(self, node: yaml.Node) -> _Extent:
        if isinstance(node, yaml.ScalarNode):
            return _Extent(1, 1 + len(node.value))
        children = node.value
        if isinstance(node, yaml.MappingNode):
            children = [each for pair in node.value for each in pair]
        extents = [self._extents[child] for child in children]
        depth = max((each.depth for each in extents), default=0)
        return _Extent(1 + depth, 1 + sum(each.characters for each in extents))

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"the key {key.value!r} appears twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        tag = super().resolve(kind, value, implicit)
        name = tag.rpartition(":")[2]
        is_word = name == "bool" and value.lower() not in ("true", "false")
        # A number that would not print as typed stays text, which a numeric key still takes.
        is_code = name in ("int", "float") and not re.fullmatch(
            r"-?(0|[1-9][0-9]{0,99})(\.[0-9]*[1-9]|\.0)?", value
        )
        return self.DEFAULT_SCALAR_TAG if is_word or is_code or name in ("timestamp", "value") else tag


def _parse(text: bytes | str, origin: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        is_limit = isinstance(error, _LimitError)
        remedy = "Write it out more plainly" if is_limit else "Correct the YAML, and indent with spaces"
        raise BlrError(redact(f"{origin}{line}: {error.problem}. {remedy}.")) from None
    except yaml.YAMLError:
        raise BlrError(f"{origin} is not text in UTF-8. Save it in that encoding.") from None
    except (ValueError, LookupError, AttributeError, TypeError):  # PyYAML does not check a tagged value
        raise BlrError(f"{origin} has a value that does not suit its `!!` tag. Remove the tag.") from None


def _value(names: Sequence[str], text: str) -> Any:
    """What the text of an override stands for. YAML would not take a separator or most SQL bare."""
    is_sign = len(text) == 1 and not text.isalnum()
    is_sql = names[0] == "where" or (names[0] == "derive" and len(names) == 2)
    is_quoted = re.fullmatch(r'"[^"]*"|\'[^\']*\'', text)
    if is_sign or (is_sql and not is_quoted and text not in ("", "null")):
        return text
    return _parse(text, f"--set {'.'.join(names)}")


def _container(value: Any, is_kind: bool, is_list: bool) -> Any:
    """The mapping or list that an override goes into, in place of the short form `value`."""
    if isinstance(value, dict | list):
        return value
    if not (is_kind and value):
        return {}
    return [{"kind": value}] if is_list else {"kind": value}


def _override(keys: dict[str, Any], setting: str) -> None:
    path, equals, text = setting.partition("=")
    if not equals or not path.strip():
        raise BlrError(redact(f"Cannot read --set {setting}. Write it as key.path=value."))
    names = re.split(r"[.\[]", path.strip().replace("]", ""))
    if len(names) > MOST_DEPTH:
        raise BlrError(f"--set {path[:40]}… nests deeper than the limit of {MOST_DEPTH}. Check the key.")
    value = _value(names, text)
    node: Any = keys
    try:
        for name, inner in pairwise(names):
            place: Any = int(name) if isinstance(node, list) else name
            short = node[place] if isinstance(node, list) else node.get(place)
            node[place] = _container(short, name in _KINDS or short == "auto", is_list=inner.isdigit())
            node = node[place]
        node[int(names[-1]) if isinstance(node, list) else names[-1]] = value
    except (ValueError, IndexError, TypeError):
        raise BlrError(
            f"The job has no {path} to set. Number a list's items from 0, as features.0.size."
        ) from None


def overridden(keys: dict[str, Any], settings: Sequence[str]) -> dict[str, Any]:
    """The keys, changed in place by each `key.path=value`. An output's `source` and `ahead` replace each other."""
    for setting in settings:
        _override(keys, setting)
        section, _, key = setting.partition("=")[0].strip().partition(".")
        if section in ("predict", "totals") and key in _ALTERNATIVES:
            keys[section].pop(_ALTERNATIVES[key], None)
    return keys


def read_keys(path: str | os.PathLike[str], overrides: Sequence[str]) -> dict[str, Any]:
    """A job file's keys, not yet validated. An empty key counts as left out."""
    file = Path(absolute(path))
    try:
        keys = _parse(file.read_bytes(), str(file))
    except OSError as error:
        raise BlrError(
            redact(f"Cannot read the job file {path}: {error.strerror}. Check the path.")
        ) from None
    if not isinstance(keys, dict):
        raise BlrError(
            f"{file} holds no job. It needs the keys source, target and model; `blr init` writes one."
        )
    return {key: value for key, value in overridden(keys, overrides).items() if value is not None}
