"""Writing predictions to an output: those of all rows, or only those that it lacks."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from blr_dask.changes.origins import ADDED
from blr_dask.changes.selection import rows_of_kind
from blr_dask.checksums import DamagedError
from blr_dask.errors import BlrError, GateError, warn
from blr_dask.execution.row_sets import RowSet
from blr_dask.features.custom import source_digest
from blr_dask.locations import is_url, redact
from blr_dask.migration.output_checks import output_settings
from blr_dask.prediction.earlier_output import VERSION, EarlierOutput, OutputRecord
from blr_dask.prediction.outcome import Outcome
from blr_dask.prediction.output_plan import OutputPlan, plan_all_rows, plan_new_rows
from blr_dask.prediction.prediction import Prediction, refuse_clash
from blr_dask.prediction.range_gate import RangeGate
from blr_dask.prediction.settings import PredictSettings
from blr_dask.prediction.writing_pass import UNSAVED, WritingPass, variable_types
from blr_dask.rows.pipeline import RowPipeline
from blr_dask.sources import Request
from blr_dask.sources.values import TEXT
from blr_dask.storage import outputs
from blr_dask.storage.cache import StatisticsCache
from blr_dask.storage.outputs import OutputLayout, OutputSegment, RowVariable
from blr_dask.storage.packing import digest


@dataclass(frozen=True)
class OutputOrder:
    """What a job asks of an output. With `only_new`, rows keep their predictions, but for `withdrawn` versions'."""

    location: str
    settings: PredictSettings
    only_new: bool
    withdrawn: Collection[str]
    gate: RangeGate


@dataclass(frozen=True)
class WrittenPredictions:
    """Where the output is. `outcome` counts the rows that were predicted, and `kept` those that it had already."""

    location: str
    outcome: Outcome
    kept: int


def write(prediction: Prediction, version: str | None, order: OutputOrder) -> WrittenPredictions:
    """Bring an output up to date with the source, using the model of this version."""
    version = version or UNSAVED
    layout = _output_layout(prediction.layout, version, order.only_new)
    with outputs.locked_output(order.location) as output:
        hashes = StatisticsCache(output.row_hashes, "")
        earlier = _earlier_output(output, prediction, layout, order)
        if earlier and order.only_new:
            plan = plan_new_rows(prediction, version, earlier, set(order.withdrawn) - {version}, hashes)
        else:
            plan = plan_all_rows(prediction, version, hashes if order.only_new else None)
        record = _record(prediction, layout, order, plan)
        has_work = version == UNSAVED or (order.only_new and plan.kept < layout.rows)
        if earlier and not has_work and _is_up_to_date(earlier, record):
            output.clear()
            return WrittenPredictions(earlier.published.location, Outcome(), layout.rows)
        if plan.kept and is_url(order.location):  # rows may be added in place there, and cannot be taken back
            order.gate.check_rows(_rows_to_predict(prediction, plan, order.gate, hashes))
        earlier = earlier if plan.kept else None
        segments = [OutputSegment(each.rows, each.earlier_start) for each in plan.segments]
        writer = output.begin(layout, segments, earlier.published if earlier else None)
        done = WritingPass(prediction.forecaster, order.gate, writer, plan, earlier, hashes).run(prediction)
        try:
            order.gate.check(done.outside)
        except GateError:
            output.clear()
            raise
        location = output.publish(writer, done.receipts, record.to_json())
        hashes.keep_only(plan.manifest.digests)
    return WrittenPredictions(location, done.outcome, plan.kept)


def _output_layout(layout: OutputLayout, version: str, only_new: bool) -> OutputLayout:
    layout = replace(layout, attributes={**layout.attributes, VERSION: version})
    if not only_new:
        return layout
    refuse_clash([VERSION, *{*layout.variables, *layout.coordinates, *layout.sizes}])
    return replace(layout, variables={**layout.variables, VERSION: RowVariable(TEXT)}, grows=True)


def _settings(prediction: Prediction, order: OutputOrder) -> str:
    """A digest of what the job asks to have predicted. Nothing that depends on a night's rows may enter it."""
    asked = {
        key: value for key, value in order.settings.written().items() if key in PredictSettings.model_fields
    }
    return digest([list(prediction.forecaster.outputs), asked])


def _record(
    prediction: Prediction, layout: OutputLayout, order: OutputOrder, plan: OutputPlan
) -> OutputRecord:
    return OutputRecord(
        settings=_settings(prediction, order),
        types=variable_types(layout),
        sizes=layout.sizes,
        code=[] if order.only_new else [source_digest(each) for each in prediction.fitted.spec.functions],
        manifest=plan.manifest,
        stops=[each.rows.stop for each in plan.segments],
        versions=[each.versions for each in plan.segments],
    )


def _earlier_output(
    output: outputs.Output, prediction: Prediction, layout: OutputLayout, order: OutputOrder
) -> EarlierOutput | None:
    """What is published at the output, if its predictions are the ones that the job asks for."""
    try:
        published = output.published()
    except DamagedError as error:
        if order.only_new:
            raise BlrError(
                f"{error.fault}, so the earlier predictions cannot be kept. Restore it, or predict every row again "
                "with `--set predict.rows=all`."
            ) from None
        return None
    if not (published and published.source_record):
        return None
    record = OutputRecord.from_json(published.source_record)
    settings = _settings(prediction, order)
    if record.unverified:
        variables = {name: layout.describe(name) for name in prediction.layout.variables}
        if record.settings == digest(output_settings(variables, published.attributes, layout.sizes)):
            record = replace(record, settings=settings, sizes=layout.sizes)
    if record.settings == settings:
        return EarlierOutput(published, record, layout)
    if order.only_new:
        warn(
            f"{redact(published.location)} has other variables or settings than the job now asks for, so every "
            "row is predicted again."
        )
    return None


def _is_up_to_date(earlier: EarlierOutput, record: OutputRecord) -> bool:
    published = earlier.published
    has_same_coordinates = published.coordinates == earlier.layout.digest_of_coordinates()
    return earlier.record.to_json() == record.to_json() and has_same_coordinates and published.is_settled()


def _rows_to_predict(
    prediction: Prediction, plan: OutputPlan, gate: RangeGate, hashes: StatisticsCache
) -> RowSet:
    rows = RowSet(prediction.table, [], RowPipeline(Request(tuple(gate.ranges))))
    return rows_of_kind(rows, [(each.span, each.origins) for each in plan.segments], ADDED, hashes)
