# MinIO, a scheduler, two workers and a run on simulated studies. See docs/cloud.md.
name: gwasprio

x-gwasprio: &gwasprio
  image: gwasprio:0.3.0.dev0
  pull_policy: never
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  secrets:
    - { source: ca, target: /etc/dask/tls/ca.pem }
    - { source: certificate, target: /etc/dask/tls/dask.pem }
    - { source: key, target: /etc/dask/tls/dask.key }

x-s3: &s3
  AWS_ENDPOINT_URL: http://minio:9000
  AWS_ACCESS_KEY_ID: ${MINIO_USER:?choose a user name for MinIO}
  AWS_SECRET_ACCESS_KEY: ${MINIO_PASSWORD:?choose a password of 8 characters or more}
  AWS_EC2_METADATA_DISABLED: "true"

services:
  minio:
    image: ${MINIO_IMAGE:-quay.io/minio/minio:RELEASE.2025-01-20T14-49-07Z}
    # Each top-level directory of the data volume is a bucket.
    entrypoint: [sh, -c, "mkdir -p /data/gwas-inputs /data/gwas-lake && exec minio server /data --quiet"]
    environment:
      MINIO_ROOT_USER: ${MINIO_USER}
      MINIO_ROOT_PASSWORD: ${MINIO_PASSWORD}
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    ports: ["127.0.0.1:9000:9000"]
    volumes: ["objects:/data"]
    healthcheck:
      test: [CMD, mc, ready, local]
      interval: 2s
      retries: 30

  # It publishes no port and has no S3 credentials.
  scheduler:
    <<: *gwasprio
    command: dask scheduler --protocol tls --port 8786 --no-dashboard --dashboard-address 127.0.0.1:0

  worker:
    <<: *gwasprio
    command: dask worker tls://scheduler:8786 --nthreads 1 --memory-limit 4GiB --no-dashboard --dashboard-address 127.0.0.1:0
    environment: *s3
    depends_on: [scheduler]
    deploy:
      replicas: 2

  simulate:
    <<: *gwasprio
    profiles: [jobs]
    command: gwasprio simulate s3://gwas-inputs --replicates 3
    environment: *s3
    depends_on:
      minio: { condition: service_healthy }

  run:
    <<: *gwasprio
    profiles: [jobs]
    command: gwasprio run --config /etc/gwasprio/traits.toml --scheduler tls://scheduler:8786
    environment: *s3
    volumes: ["./traits.toml:/etc/gwasprio/traits.toml:ro"]
    depends_on:
      minio: { condition: service_healthy }
      worker: { condition: service_started }

secrets:
  ca: { file: tls/ca.pem }
  certificate: { file: tls/dask.pem }
  key: { file: tls/dask.key }

volumes:
  objects:
