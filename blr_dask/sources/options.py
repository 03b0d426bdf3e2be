"""The job key `read`: what a file cannot say about itself."""

import codecs
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, field_validator

from blr_dask.spec import Spec, as_sequence


class ReadOptions(Spec):
    """How files are read. A key for CSV that is left out is found from the files."""

    rename: dict[str, str] | None = None
    copies: Literal["once", "keep"] = "once"
    separator: Annotated[str, Field(min_length=1, max_length=4)] | None = None
    decimal: Literal[".", ","] | None = None
    date_format: str | None = None
    skip_rows: Annotated[int, Field(ge=0)] | None = None
    missing_values: Annotated[tuple[str, ...], BeforeValidator(as_sequence)] | None = None
    encoding: str = "utf-8"
    time_zones: dict[str, Annotated[float, Field(ge=-12, le=14)]] | None = None
    units_row: bool | None = None
    totals_row: bool | None = None
    group: str | None = None
    absent_chunks: Literal["warn", "error"] = "warn"
    zero_is_missing: bool = False

    @field_validator("rename")
    @classmethod
    def _renames_once(cls, names: dict[str, str] | None) -> dict[str, str] | None:
        if names and (again := names.keys() & names.values()):
            raise ValueError(
                f"{min(again)!r} is both an old name and a new one. Map each old name straight to its final "
                "name."
            )
        return names

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "".encode(name)
        except LookupError:
            raise ValueError(f"unknown encoding {name!r}. Try utf-8, utf-16 or cp1252.") from None
        return codecs.lookup(name).name


DEFAULTS = ReadOptions()
