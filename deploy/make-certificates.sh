#!/bin/sh
# Usage: make-certificates.sh DIRECTORY
# Creates a private certificate authority, and the certificate that driver, scheduler and workers share.
set -eu

# The directory's mode excludes other users. The files are world-readable so that a container's user can read them.
mkdir -p "${1:?pass a directory for the certificates}"
chmod 700 "$1"
cd "$1"

create_certificate() {
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365 "$@"
}
create_certificate -subj /CN=gwasprio-ca -keyout ca.key -out ca.pem -addext keyUsage=critical,keyCertSign
create_certificate -subj /CN=gwasprio -keyout dask.key -out dask.pem -CA ca.pem -CAkey ca.key \
    -addext basicConstraints=critical,CA:FALSE -addext extendedKeyUsage=serverAuth,clientAuth

# Without its key, the authority cannot sign further certificates.
rm ca.key
chmod 644 ca.pem dask.pem dask.key
