"""A Delta table, as the Parquet files that its log says are live."""

import os
import posixpath
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from blr_dask.errors import BlrError
from blr_dask.locations import absolute, filesystem, is_url, redact
from blr_dask.sources.arrow import values_of_array
from blr_dask.sources.extras import import_extra
from blr_dask.sources.formats import DataFile
from blr_dask.sources.parquet.hive import MISSING
from blr_dask.sources.storage import reading
from blr_dask.sources.values import Coded, Decimals

# With these a file still means what it says, as long as no row is marked as deleted and no column is mapped.
_READABLE_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
}
_S3_SETTINGS = {
    "endpoint_url": "aws_endpoint_url",
    "region_name": "aws_region",
    "anon": "aws_skip_signature",
    "key": "aws_access_key_id",
    "secret": "aws_secret_access_key",
    "token": "aws_session_token",
    **{name: name for name in ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")},
}
_AZURE_SETTINGS = {name: f"azure_storage_{name}" for name in ("account_name", "account_key", "sas_token")}


def live_files(folder: str) -> list[DataFile]:
    """The files of the table's latest version, named from its folder."""
    deltalake = import_extra("deltalake", "delta", folder)
    with reading(folder, "a Delta table"):
        table = deltalake.DeltaTable(folder, storage_options=_storage_options(folder))
        _check_features(table, folder)
        actions = pa.table(table.get_add_actions(flatten=True))
        # A file from before a column was added lacks it.
        gaps = {field.name: MISSING for field in table.schema().fields}
        keys = {
            name: actions[f"partition.{name}"].combine_chunks() for name in table.metadata().partition_columns
        }
    found = []
    for number, action in enumerate(actions.select(["path", "modification_time"]).to_pylist()):
        path = unquote(action["path"])
        is_outside = "://" in path or path.startswith(("/", "file:"))  # as in a shallow clone
        location = (
            absolute(path if "://" in path else path.removeprefix("file:"))
            if is_outside
            else f"{folder}/{path}"
        )
        constants = gaps | {name: _constant(values.slice(number, 1)) for name, values in keys.items()}
        rank = f"{action['modification_time']}-{posixpath.basename(path)}"
        found.append(
            DataFile(posixpath.basename(path) if is_outside else path, location, "parquet", rank, constants)
        )
    if not found:
        raise BlrError(f"The Delta table {redact(folder)} has no rows. Check that it has been written.")
    return found


def _storage_options(folder: str) -> dict[str, str]:
    """fsspec's settings in deltalake's words, so that the log is read from the store that has the files."""
    settings = filesystem(folder)[0].storage_options
    settings = {**(settings.get("client_kwargs") or {}), **settings}
    words = _S3_SETTINGS if folder.startswith("s3") else _AZURE_SETTINGS
    options = {theirs: str(settings[ours]) for ours, theirs in words.items() if settings.get(ours)}
    endpoint = options.get("aws_endpoint_url") or os.environ.get("AWS_ENDPOINT_URL", "")
    return options | {"allow_http": "true"} if is_url(folder) and endpoint.startswith("http://") else options


def _check_features(table: Any, folder: str) -> None:
    features = set(table.protocol().reader_features or ())
    if unknown := sorted(features - _READABLE_FEATURES):
        cause = f"the feature {unknown[0]}"
        remedy = "Copy it to a table without that"
    elif table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
        cause = "column mapping"
        remedy = "Copy it to a table without that"
    elif "deletionVectors" in features and any(batch.num_rows for batch in table.deletion_vectors()):
        cause = "deletion vectors"
        remedy = "Rewrite its files with REORG TABLE ... APPLY (PURGE)"
    else:
        return
    raise BlrError(
        f"The Delta table {redact(folder)} uses {cause}, so its files do not hold its rows as they are. "
        f"{remedy}, or pass `polars.scan_delta(...)` as the source."
    )


def _constant(value: pa.Array) -> NDArray[Any]:
    if value.null_count:
        return MISSING
    values = values_of_array(value)
    if isinstance(values, Decimals):
        return values.floats
    return np.asarray(values.distinct if isinstance(values, Coded) else values)
