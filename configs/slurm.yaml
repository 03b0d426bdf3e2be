# Twenty workers from a SLURM queue. It needs `pip install dask-jobqueue`, and the paths and the Python
# environment on a file system that the compute nodes share. Run `blr` on a node that they can reach.
source: /scratch/flights/*.parquet
target: air_time
features:
  - {kind: spline, columns: [distance], size: 20}
  - {kind: categorical, columns: [carrier, dest]}
holdout: 0.1
model: /scratch/flights-out/model
predict: {output: /scratch/flights-out/predictions.zarr, interval: 0.9}
gate: {coverage_within: 0.03}

cluster:
  class: dask_jobqueue.SLURMCluster
  workers: 20
  options:
    queue: compute
    cores: 4          # for each SLURM job
    processes: 4      # so that each worker has one thread
    memory: 16GB
    walltime: "02:00:00"
    scheduler_options: {dashboard_address: "127.0.0.1:0"}
    job_script_prologue:  # with Dask's own threshold, every chunk's buffer is paged in afresh
      - export MALLOC_TRIM_THRESHOLD_=1073741824
      - export MALLOC_MMAP_THRESHOLD_=33554432
      - export MALLOC_ARENA_MAX=1
