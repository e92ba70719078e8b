# Mutual TLS for driver, scheduler and workers. make-certificates.sh makes the three files.
distributed:
  comm:
    require-encryption: true
    tls:
      ca-file: /etc/dask/tls/ca.pem
      scheduler: &identity
        cert: /etc/dask/tls/dask.pem
        key: /etc/dask/tls/dask.key
      worker: *identity
      client: *identity
  # Dask's HTTP endpoints have no authentication, so none is served.
  scheduler:
    http:
      routes: []
  worker:
    http:
      routes: []
