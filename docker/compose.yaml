# Prefect on PostgreSQL, and a Dask cluster. docs/clusters.md shows how to run a job on it.
# Services listen on the private network of this project; the host sees only two ports, on loopback.
name: blr-dask

x-service: &service
  image: blr-dask
  pull_policy: never  # `scheduler` builds it
  init: true
  restart: unless-stopped
  volumes:
    - data:/data

x-probe: &probe
  interval: 10s
  timeout: 10s
  retries: 5
  start_period: 90s

services:
  database:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: prefect
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password of letters and digits for the database}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      <<: *probe
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, prefect]

  prefect:
    <<: *service
    command: prefect server start --host 0.0.0.0 --port 4200
    environment:
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://prefect:${POSTGRES_PASSWORD}@database:5432/prefect
      PREFECT_SERVER_UI_API_URL: http://127.0.0.1:4200/api
    volumes: []
    ports:
      - 127.0.0.1:4200:4200
    depends_on:
      database: {condition: service_healthy}
    healthcheck:
      <<: *probe
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:4200/api/health')"]

  runner:
    <<: *service
    command: prefect worker start --pool blr --type process --install-policy never --with-healthcheck
    environment:
      PREFECT_API_URL: http://prefect:4200/api
      PREFECT_WORKER_WEBSERVER_HOST: 127.0.0.1
      PREFECT_WORKER_WEBSERVER_PORT: "8080"
      DASK_DISTRIBUTED__DASHBOARD__LINK: http://127.0.0.1:8787/status
      BLR_JOB: ${BLR_JOB:-/data/job.yaml}
    stop_grace_period: 45s
    depends_on:
      prefect: {condition: service_healthy}
      scheduler: {condition: service_healthy}
    healthcheck:
      <<: *probe
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/health')"]

  scheduler:
    <<: *service
    build:
      context: ..
      dockerfile: docker/Dockerfile
    pull_policy: build
    command: dask scheduler --host 0.0.0.0 --port 8786 --dashboard-address 0.0.0.0:8787
    ports:
      - 127.0.0.1:8787:8787
    healthcheck:
      <<: *probe
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8787/health')"]

  worker:
    <<: *service
    command: >-
      dask worker tcp://scheduler:8786 --nthreads 1 --memory-limit ${BLR_WORKER_MEMORY:-2GB}
      --dashboard-address 127.0.0.1:8790
    environment:
      # With Dask's own threshold, every chunk's buffer is paged in afresh.
      MALLOC_TRIM_THRESHOLD_: "1073741824"
      MALLOC_MMAP_THRESHOLD_: "33554432"
      MALLOC_ARENA_MAX: "1"
    scale: 2
    depends_on:
      scheduler: {condition: service_healthy}
    healthcheck:
      <<: *probe
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8790/health')"]

volumes:
  data:
  database:
