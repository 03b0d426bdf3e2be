"""The check that a job's outputs would overwrite neither its inputs nor any other file of the user's."""

import fnmatch
from collections.abc import Iterator
from glob import has_magic

from blr_dask.errors import BlrError
from blr_dask.jobs import Job
from blr_dask.locations import redact
from blr_dask.storage.locks import refuse_windows
from blr_dask.storage.models import ModelStore
from blr_dask.storage.outputs import overlaps, refuse_output


def _sources(job: Job) -> Iterator[str]:
    asked = [each.source for each in (job.predict, job.totals) if each]
    for source in (job.source, job.evaluation.source, *asked):
        yield from [source] if isinstance(source, str) else source or ()


def _matches(location: str, pattern: str) -> bool:
    parts = location.split("/")
    wanted = pattern.split("/")
    if "**" in wanted:
        return fnmatch.fnmatchcase(location, pattern.replace("**/", "*"))
    return len(parts) >= len(wanted) and all(map(fnmatch.fnmatchcase, parts, wanted))


def refuse_places(job: Job) -> None:
    """Refuse the job before any work, if something that it writes has no place of its own."""
    refuse_windows()
    outputs = {
        f"{key}.output": each.output
        for key, each in (("predict", job.predict), ("totals", job.totals))
        if each
    }
    written = {"model": job.model, **({"report": job.report} if job.report else {}), **outputs}
    for source in _sources(job):
        for key, location in written.items():
            if overlaps(location, source) or (has_magic(source) and _matches(location, source)):
                raise BlrError(
                    redact(f"`{key}`, {location}, overlaps the source {source}. Give it a path of its own.")
                )
    if job.report and not job.report.lower().endswith((".html", ".htm")):
        raise BlrError(redact(f"`report` is {job.report}, but it must name an .html file."))
    ModelStore(job.model).refuse_other_files()
    for key, output in outputs.items():
        refuse_output(output, [each for each in written.items() if each[0] != key], key)
