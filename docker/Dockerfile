# One image for every service, so that the flow, the scheduler and the workers run the same release.
# Build from the repository's root: docker build -f docker/Dockerfile -t blr-dask .
FROM python:3.11-slim

RUN useradd --create-home --uid 1000 blr && install -d -o blr -g blr /data

COPY pyproject.toml constraints.txt README.md /opt/blr/
COPY blr_dask /opt/blr/blr_dask
RUN pip install --no-cache-dir -c /opt/blr/constraints.txt '/opt/blr[s3]'
COPY flows /opt/blr/flows

# The UI's files and Numba's cache would otherwise go beside the packages, where this user cannot write.
ENV DO_NOT_TRACK=1 \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    PREFECT_SERVER_UI_STATIC_DIRECTORY=/home/blr/ui \
    NUMBA_CACHE_DIR=/home/blr/.cache/numba \
    PYTHONUNBUFFERED=1

USER 1000
WORKDIR /data
CMD ["blr", "--help"]
