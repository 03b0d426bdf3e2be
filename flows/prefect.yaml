# Deploys the three flows of the installed package to a work pool:
#
#   prefect worker start --pool blr --type process --install-policy never
#   BLR_JOB=/data/job.yaml prefect --no-prompt deploy --all --prefect-file flows/prefect.yaml
#
# BLR_JOB is the job file's absolute path on the worker. Parameters are stored in clear text, so give
# credentials to the worker through its environment.
name: blr-dask
pull: []  # the worker imports the flows; there is no code to fetch

definitions:
  shared: &shared
    work_pool:
      name: blr
    parameters:
      job: "{{ $BLR_JOB }}"
    concurrency_limit: 1

deployments:
  - <<: *shared
    name: train
    entrypoint: blr_dask.orchestration.flows.train

  - <<: *shared
    name: score
    entrypoint: blr_dask.orchestration.flows.score

  - <<: *shared
    name: nightly
    entrypoint: blr_dask.orchestration.flows.nightly
    schedules:
      - cron: "0 2 * * *"
        timezone: UTC
