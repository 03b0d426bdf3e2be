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
    quiet: true
    # The spec that dask-kubernetes makes by itself runs `dask-scheduler`, which Dask no longer installs.
    custom_cluster_spec:
      apiVersion: kubernetes.dask.org/v1
      kind: DaskCluster
      metadata: {name: blr}  # runs at the same time need different names, here and in the selector
      spec:
        worker:
          replicas: 1
          spec:
            containers:
              - name: worker
                image: &image example.com/blr-dask:0.1.0
                # Without --memory-limit, a worker of one thread takes only one core's share of the pod's memory.
                args: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "1", --memory-limit, 4GiB]
                resources: &resources
                  requests: {cpu: "1", memory: 4Gi}
                  limits: {memory: 4Gi}
                env:  # with Dask's own threshold, every chunk's buffer is paged in afresh
                  - {name: MALLOC_TRIM_THRESHOLD_, value: "1073741824"}
                  - {name: MALLOC_MMAP_THRESHOLD_, value: "33554432"}
                  - {name: MALLOC_ARENA_MAX, value: "1"}
        scheduler:
          spec:
            containers:
              - name: scheduler
                image: *image
                args: [dask, scheduler, --host, 0.0.0.0]
                resources: *resources
                ports:
                  - {name: tcp-comm, containerPort: 8786}
                  - {name: http-dashboard, containerPort: 8787}
                readinessProbe:
                  httpGet: {port: http-dashboard, path: /health}
                  periodSeconds: 1
          service:
            type: ClusterIP
            selector: {dask.org/cluster-name: blr, dask.org/component: scheduler}
            ports:
              - {name: tcp-comm, port: 8786, targetPort: tcp-comm}
              - {name: http-dashboard, port: 8787, targetPort: http-dashboard}
