"""Append a delivery of rows to the job's Zarr store, then update the model and predict.

python flows/ingest_and_train.py DELIVERY.csv STORE.zarr JOB.yaml
"""

import sys

from prefect import flow

from blr_dask.orchestration import tasks


@flow(name="ingest-and-train")
def ingest_and_train(delivery: str, store: str, job: str) -> str | None:
    """Returns the version that is current afterwards. `store` is the job's `source`."""
    tasks.ingest(delivery, store, append=True)
    with tasks.session(job) as run:
        tasks.fit(run)
        version = tasks.publish(run)
        tasks.predict(run)
    return version


if __name__ == "__main__":
    print(ingest_and_train(*sys.argv[1:]))
