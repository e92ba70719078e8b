"""TLS settings under which one peer's abrupt exit leaves the other connections of a Dask process intact."""

import ssl
from typing import Any

from distributed import Security


class EofTolerantSecurity(Security):
    """Treats a TLS connection that ends without close_notify as closed. Dask's own framing detects truncation.

    Otherwise Python leaves that error in OpenSSL's per-thread queue, where it fails the next read of any other
    connection (python/cpython#148594).
    """

    def _get_tls_context(self, tls: dict[str, Any], purpose: ssl.Purpose) -> ssl.SSLContext | None:
        context: ssl.SSLContext | None = super()._get_tls_context(tls, purpose)  # type: ignore[no-untyped-call]
        if context:
            context.options |= ssl.OP_IGNORE_UNEXPECTED_EOF
        return context
