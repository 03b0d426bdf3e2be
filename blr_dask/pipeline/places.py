"""The refusal of a job whose outputs would overwrite its inputs, or anything else of the user's."""

import fnmatch
from collections.abc import Iterator
from glob import has_magic

from blr_dask.errors import BlrError
from blr_dask.job import Job
from blr_dask.locations import redact
from blr_dask.store.models import ModelStore
from blr_dask.store.outputs import overlaps, refuse_output


def _sources(job: Job) -> Iterator[str]:
    for source in (job.source, job.evaluation.source, job.predict and job.predict.source):
        yield from [source] if isinstance(source, str) else source or ()


def _matches(location: str, pattern: str) -> bool:
    parts, wanted = location.split("/"), pattern.split("/")
    if "**" in wanted:
        return fnmatch.fnmatchcase(location, pattern.replace("**/", "*"))
    return len(parts) >= len(wanted) and all(map(fnmatch.fnmatchcase, parts, wanted))


def refuse_places(job: Job) -> None:
    outputs = {"model": job.model, "report": job.report, "predict.output": job.predict and job.predict.output}
    for source in _sources(job):
        for key, location in outputs.items():
            if location and (
                overlaps(location, source) or (has_magic(source) and _matches(location, source))
            ):
                raise BlrError(
                    redact(f"`{key}`, {location}, overlaps the source {source}. Give it a path of its own.")
                )
    if job.report and not job.report.lower().endswith((".html", ".htm")):
        raise BlrError(redact(f"`report` is {job.report}, but it must name an .html file."))
    ModelStore(job.model).refuse_other_files()
    if job.predict:
        refuse_output(
            job.predict.output, [("model", job.model), *[("report", job.report or "")] * bool(job.report)]
        )
