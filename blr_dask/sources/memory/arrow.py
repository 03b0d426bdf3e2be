"""The tables of pyarrow and polars. Those in memory are viewed as pandas frames; lazy ones are streamed."""

import re
import sys
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from blr_dask.errors import BlrError
from blr_dask.sources.memory.frame import open_frame
from blr_dask.sources.memory.stream import BATCH_ROWS, open_stream
from blr_dask.sources.opened import OpenedFile


def open_arrow(source: Any, requested: Sequence[str]) -> OpenedFile | None:
    """The source opened, or None if it is not of pyarrow or polars."""
    # Neither is imported here: whoever made the source has imported its package.
    polars = sys.modules.get("polars")
    datasets = sys.modules.get("pyarrow.dataset")
    if polars and isinstance(source, polars.LazyFrame):
        return _open_lazy_frame(_exportable(source), requested)
    if datasets and isinstance(source, datasets.FileSystemDataset | datasets.UnionDataset):
        return _open_dataset(source, requested)
    if polars and isinstance(source, polars.DataFrame):
        source = _exportable(source).to_arrow()
    elif datasets and isinstance(source, datasets.InMemoryDataset):
        source = source.to_table()
    if isinstance(source, pa.Table | pa.RecordBatch):
        schema = pa.schema(
            [each.with_type(_without_views(each.type)) for each in source.schema], source.schema.metadata
        )
        table = source if schema == source.schema else source.cast(schema)
        return open_frame(table.to_pandas(types_mapper=pd.ArrowDtype))
    return None


def _without_views(kind: pa.DataType) -> pa.DataType:
    """A slice of views would take all the text of its column with it to a worker."""
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _without_views(kind.value_type))
    return {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}.get(kind, kind)


def _exportable(frame: Any) -> Any:
    """A polars frame without the types that Arrow lacks."""
    polars = sys.modules["polars"]
    wide = {
        name: kind
        for name, kind in frame.collect_schema().items()
        if re.search(r"Int128|Object", str(kind)) and kind != polars.Enum
    }
    integers = [name for name, kind in wide.items() if kind.is_integer()]
    types = dict.fromkeys(integers, polars.Decimal(38, 0))
    # A lazy frame casts only what is read.
    for name in integers if isinstance(frame, polars.DataFrame) else ():
        if frame[name].cast(types[name], strict=False).null_count() > frame[name].null_count():
            types[name] = polars.String
    return frame.drop(wide.keys() - types.keys()).cast(types)


@dataclass(frozen=True)
class DatasetFragment:
    """A `BatchSource` of a pyarrow dataset: a file, or a row group of one, with the dataset's schema and filter."""

    fragment: Any
    schema: pa.Schema
    filter: Any

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        yield from self.fragment.to_batches(
            self.schema,
            columns=list(columns),
            filter=self.filter,
            batch_size=BATCH_ROWS,
            batch_readahead=1,
            use_threads=False,
            fragment_scan_options=self._verifying(),
        )

    def _verifying(self) -> Any:
        """The dataset's own options for Parquet, with its page checksums verified."""
        if not hasattr(self.fragment, "row_groups"):
            return None
        options = self.fragment.format.default_fragment_scan_options
        if not (options.parquet_decryption_config or options.decryption_properties):  # which a copy loses
            options = copy(options)
            options.page_checksum_verification = True
        return options


def _open_dataset(dataset: Any, requested: Sequence[str]) -> OpenedFile:
    pieces = [
        DatasetFragment(part, dataset.schema, dataset._scan_options.get("filter"))
        for fragment in dataset._get_fragments(None)  # `get_fragments` refuses a filtered dataset
        for part in (fragment.split_by_row_group() if hasattr(fragment, "row_groups") else [fragment])
    ]
    return open_stream(pieces, dataset.schema, requested, place="the pyarrow dataset", seekable=True)


@dataclass(frozen=True)
class LazyFrameBatches:
    """A polars lazy frame as one `BatchSource`.

    A join or a grouping may give its rows in another order at each pass, which would mix up rows in silence.
    So the first whole pass over a column leaves its checksum in `sums`, and later ones must match it.
    """

    frame: Any
    sums: dict[str, int]

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        polars = sys.modules["polars"]
        columns = list(columns) or self.frame.collect_schema().names()[:1]  # to count by
        chosen = self.frame.select(polars.selectors.by_name(columns))
        sums = dict.fromkeys(columns, 0)
        start = 0
        for frame in chosen.collect_batches(chunk_size=BATCH_ROWS):
            odd_weights = 2 * np.arange(start, start + frame.height, dtype=np.uint64) + 1
            for series in frame.cast({polars.Categorical: polars.String}):  # whose codes vary by process
                sums[series.name] = (sums[series.name] + int(series.hash().to_numpy() @ odd_weights)) % 2**64
            start += frame.height
            yield from frame.rechunk().to_arrow().to_batches()
        if any(self.sums.setdefault(name, total) != total for name, total in sums.items()):
            raise BlrError(
                "The lazy frame gave other rows, or another order, when it was read again. Sort it, give its "
                "joins and groupings `maintain_order`, or write it out with `sink_parquet`."
            )


def _open_lazy_frame(frame: Any, requested: Sequence[str]) -> OpenedFile:
    schema = sys.modules["polars"].DataFrame(schema=frame.collect_schema()).to_arrow().schema
    return open_stream(
        [LazyFrameBatches(frame, {})], schema, requested, place="the lazy frame", seekable=False
    )
