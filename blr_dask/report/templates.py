"""The filling of the HTML templates, in which users' text stays text."""

import re
from typing import Any

import jinja2
from markupsafe import Markup

_LONGEST_UNBROKEN = 20
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_JOINTS = re.compile(r"(?<=[_*/\[(,])")


def _breakable(name: str) -> Markup:
    """A name that may go on to a new line at its joints if it is long, but never within a date."""
    if _DATE.search(name):
        return Markup(" ").join(
            Markup('<span class="whole">{}</span>').format(word) for word in name.split(" ")
        )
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
