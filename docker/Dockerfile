# One image for every service, so that the flow, the scheduler and the workers run the same release.
# Build from the repository's root: docker build -f docker/Dockerfile -t blr-dask .
FROM python:3.11-slim

RUN useradd --create-home --uid 1000 blr && install -d -o blr -g blr /data

COPY pyproject.toml constraints.txt README.md /opt/blr/
COPY blr_dask /opt/blr/blr_dask
# One layer, so that what is removed takes no room: the libraries' test suites, C sources and type stubs, and
# Arrow's Flight server. The rest is compiled here, or it would be at every start. As with pip, a file
# that is meant for another Python may fail to compile.
ARG EXTRAS=s3
RUN pip install --no-cache-dir --no-compile -c /opt/blr/constraints.txt "/opt/blr[$EXTRAS]" \
    && cd "$(python -c 'import site; print(site.getsitepackages()[0])')" \
    && find dask distributed fsspec matplotlib mpl_toolkits numba numcodecs numpy pandas pyarrow scipy sklearn xarray \
        -type d -name tests -prune -exec rm -r {} + \
    && find pandas pyarrow scipy sklearn -type f \( -name '*.pyx' -o -name '*.pxd' -o -name '*.pyi' \) -delete \
    && rm -rf pyarrow/include pyarrow/src pyarrow/*flight* bokeh/server/static/lib \
    && python -c 'import compileall; compileall.compile_dir(".", quiet=2, workers=0)'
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
