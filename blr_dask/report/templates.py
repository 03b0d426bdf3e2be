"""The filling of the HTML templates, in which users' text stays text."""

import re
from typing import Any

import jinja2
from markupsafe import Markup

_LONGEST_UNBROKEN = 20
_JOINTS = re.compile(r"(?<=[_*/\[(,])")


def _breakable(name: str) -> Markup:
    """A long name that may go on to a new line at its joints, so that a phone need not break a word."""
    return Markup("<wbr>").join(_JOINTS.split(name) if len(name) > _LONGEST_UNBROKEN else [name])


def render(template: str, **values: Any) -> str:
    """A template of this folder, with every value escaped."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("blr_dask.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["breakable"] = _breakable
    return environment.get_template(template).render(**values)
