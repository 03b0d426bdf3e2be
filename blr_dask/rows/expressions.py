"""SQL expressions of one row, which DuckDB parses and runs, cut off from files and the network."""

import json
import re
import threading
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING, Any

from blr_dask.errors import suggestion

if TYPE_CHECKING:
    import duckdb

MOST_CHARACTERS = 20_000

_REFUSED_NODES = {"SUBQUERY": "a subquery", "WINDOW": "a window", "STAR": "`*`", "PARAMETER": "a parameter"}
_REFUSED_NODES |= {"POSITIONAL_REFERENCE": "a column's position"}
# DuckDB marks these as constant or parses them as columns, yet they follow the clock or the installation.
_VARYING = re.compile(r"current_\w+|localtime(stamp)?|version|getvariable|getenv|(session_)?user")
_SELECT = "SELECT "
_IDENTIFIER = re.compile(rb'"([^"]|"")*"|[\w$\x80-\xff]+')
_connections = threading.local()


def connection(timezone: str) -> "duckdb.DuckDBPyConnection":
    """This thread's connection, on the given clock."""
    import duckdb

    made = vars(_connections)
    if timezone not in made:
        closed = ["enable_external_access", "autoinstall_known_extensions", "autoload_known_extensions"]
        settings: dict[str, Any] = {"threads": 1, **dict.fromkeys(closed, False)}
        new = duckdb.connect(config=settings)
        new.execute("SET TimeZone = ?", [timezone])
        new.execute("SET Calendar = 'gregorian'; SET lock_configuration = true")  # else it follows the locale
        made[timezone] = new
    return made[timezone]


@cache
def columns_of(expression: str) -> tuple[str, ...]:
    """The columns that an expression reads. ValueError unless it is a fixed function of one row."""
    if len(expression) > MOST_CHARACTERS:
        raise ValueError(f"it has {len(expression):,} characters, and the limit is {MOST_CHARACTERS:,}.")
    try:
        return tuple(dict.fromkeys(map(_name, _checked_columns(_tree(expression), frozenset()))))
    except RecursionError:
        raise ValueError("it is nested too deeply. Derive its parts one by one.") from None


@cache
def is_column(expression: str) -> bool:
    """Whether an expression is nothing but a column's name."""
    return bool(_tree(expression)["class"] == "COLUMN_REF")


@cache
def with_numbered_columns(expression: str) -> tuple[str, list[str]]:
    """The expression with a number before each column's name, and those names in the order of `columns_of`."""
    names = {name: f"{number}:{name}".replace('"', "") for number, name in enumerate(columns_of(expression))}
    query = (_SELECT + expression).encode()
    starts = {
        node["query_location"]: _name(node) for node in _checked_columns(_tree(expression), frozenset())
    }
    for start in sorted(starts, reverse=True):
        rest = _IDENTIFIER.sub(b"", query[start:], count=1)
        query = query[:start] + f'"{names[starts[start]]}"'.encode() + rest
    return query.decode().removeprefix(_SELECT), list(names.values())


def _name(column: dict[str, Any]) -> str:
    return str(column["column_names"][0])


def _parsed(query: str) -> dict[str, Any]:
    return json.loads(connection("UTC").execute("SELECT json_serialize_sql(?)", [query]).fetchall()[0][0])


def _tree(expression: str) -> dict[str, Any]:
    """The syntax tree. The query around it must be the same as around a lone constant."""
    parsed = _parsed(_SELECT + expression)
    plain = _parsed("SELECT 1")["statements"][0]["node"]
    if parsed["error"]:
        raise ValueError(f"{parsed['error_message']} in {expression!r}. Write a DuckDB SQL expression.")
    node, *others = (statement["node"] for statement in parsed["statements"])
    items = node.get("select_list", [])
    if (
        others
        or node | {"select_list": []} != plain | {"select_list": []}
        or len(items) != 1
        or items[0]["alias"]
    ):
        raise ValueError(f"{expression!r} is more than one expression. Write only what gives a row's value.")
    return items[0]


def _checked_columns(node: Any, bound: frozenset[str]) -> Iterator[dict[str, Any]]:
    """The references to columns under a node of the tree. `bound` names belong to a lambda."""
    if not isinstance(node, dict | list):
        return
    kind = node.get("class") if isinstance(node, dict) else None
    if kind in _REFUSED_NODES:
        raise ValueError(f"{_REFUSED_NODES[kind]} is not allowed. An expression may use only its own row.")
    if isinstance(node, dict):
        if kind == "COLUMN_REF":
            _check_column(node["column_names"])
            if _name(node).lower() not in bound:
                yield node
        elif kind == "FUNCTION":
            if node["schema"] not in ("", "main", "pg_catalog"):
                raise ValueError(f"write {node['function_name']}({node['schema']}), with no dot.")
            # As DuckDB 2 and 1 name them.
            arguments = node["arguments" if "arguments" in node else "children"]
            _check_function(node["function_name"].lower(), len(arguments))
        elif kind == "LAMBDA":
            bound |= {_name(each).lower() for each in _checked_columns(node["lhs"], frozenset())}
    for child in node.values() if isinstance(node, dict) else node:
        yield from _checked_columns(child, bound)


def _check_column(parts: list[str]) -> None:
    if len(parts) > 1:
        raise ValueError(f'put a name with a dot in double quotes, as "{".".join(parts)}".')
    if re.fullmatch(r"current_(date|time|timestamp)|localtime(stamp)?", parts[0].lower()):
        raise _varying(parts[0])


def _varying(name: str) -> ValueError:
    return ValueError(
        f"{name} varies from run to run, so the model could not be repeated. Use a fixed value."
    )


@cache
def _functions() -> dict[str, list[tuple[str, str | None, str | None]]]:
    """For each name, every form of it: its type, its stability and, for a macro, its definition."""
    query = "SELECT lower(function_name), function_type, stability, macro_definition FROM duckdb_functions()"
    forms: dict[str, list[tuple[str, str | None, str | None]]] = {}
    for name, kind, stability, definition in connection("UTC").execute(query).fetchall():
        forms.setdefault(name, []).append((kind, stability, definition))
    return forms


def _check_function(name: str, arguments: int) -> None:
    if name == "log" and arguments == 1:
        raise ValueError("log(x) is to base 10 in SQL. Write ln(x) for the natural logarithm, or log10(x).")
    if name not in _functions():
        raise ValueError(f"there is no function {name}(). {suggestion(name, _functions())}")
    forms = [form for form in _functions()[name] if form[0] in ("scalar", "macro")]
    if not forms:
        raise ValueError(
            f"{name}() is not allowed. An expression may use only its own row, and no aggregate."
        )
    is_unstable = all(stability not in (None, "CONSISTENT") for _, stability, _ in forms)
    if (is_unstable and name != "error") or _VARYING.fullmatch(name) or (name, arguments) == ("age", 1):
        raise _varying(f"{name}()")
    for _, _, definition in forms:
        try:
            columns_of(definition or "1")
        except ValueError as error:
            raise ValueError(f"{name}() is not allowed, for what it is made of: {error}") from None
