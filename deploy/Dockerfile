# One image for driver, scheduler and workers. From the root of the repository:
#   docker build -f deploy/Dockerfile -t gwasprio:0.3.0.dev0 .
FROM python:3.15-slim AS build
COPY . /source
RUN python -m venv /opt/gwasprio && /opt/gwasprio/bin/pip install --no-cache-dir /source

FROM python:3.15-slim
RUN useradd --uid 10001 --no-create-home --home-dir /tmp gwasprio
COPY --from=build /opt/gwasprio /opt/gwasprio
COPY deploy/dask.yaml /etc/dask/dask.yaml
ENV PATH=/opt/gwasprio/bin:$PATH OPENBLAS_NUM_THREADS=1
USER 10001
WORKDIR /tmp
CMD ["gwasprio", "--help"]
