# Twenty worker pods, with the data on S3. It needs `pip install dask-kubernetes`, the Dask operator in the
# cluster, and the image of docker/Dockerfile where the cluster can pull it. Give the pods their S3
# credentials through their service account, not in this file.
source: s3://example-bucket/flights/*.parquet
target: air_time
features:
  - {kind: spline, columns: [distance], size: 20}
  - {kind: categorical, columns: [carrier, dest]}
holdout: 0.1
model: s3://example-bucket/out/model
predict: {output: s3://example-bucket/out/predictions, interval: 0.9}
gate: {coverage_within: 0.03}

cluster:
  class: dask_kubernetes.operator.KubeCluster
  workers: 20
  options:
    namespace: default
    image: example.com/blr-dask:0.1.0
    worker_command: [dask, worker, --nthreads, "1"]
    resources:
      requests: {cpu: "1", memory: 4Gi}
      limits: {memory: 4Gi}
    env:  # with Dask's own threshold, every chunk's buffer is paged in afresh
      MALLOC_TRIM_THRESHOLD_: "1073741824"
      MALLOC_MMAP_THRESHOLD_: "33554432"
    quiet: true
