"""Update the model, and fit it afresh when its intervals no longer hold.

An update keeps the knots and the learned noise. A full fit renews them, and reads every row.

python flows/refit_on_drift.py JOB.yaml
"""

import sys

from prefect import flow

from blr_dask.orchestration import tasks


@flow(name="refit-on-drift")
def refit_on_drift(job: str, tolerance: float = 0.02) -> str | None:
    """Returns the version that is current afterwards. The job needs `holdout` or `evaluate.source`."""
    with tasks.session(job) as run:
        action = tasks.fit(run)["action"]
        scores = tasks.evaluate(run)
        miss = max(abs((each["coverage"] or 0) - scores["interval"]) for each in scores["targets"].values())
        if action == "update" and miss > tolerance:
            tasks.fit(run, refit=True)
            tasks.evaluate(run)
        return tasks.publish(run)


if __name__ == "__main__":
    print(refit_on_drift(sys.argv[1]))
