"""The image's health check: succeeds when the server in this container is ready."""

import http.client
import os
import ssl
import sys

port = int(os.environ.get("SYSTEMONE_SERVER_PORT") or 8000)
if os.environ.get("SYSTEMONE_SERVER_SSL_CERTFILE"):
    # The certificate names the host, not loopback, and nothing secret is sent.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    connection = http.client.HTTPSConnection("127.0.0.1", port, timeout=5, context=context)
else:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=5)
try:
    connection.request("GET", "/readyz")
    status = connection.getresponse().status
except (OSError, http.client.HTTPException) as error:
    sys.exit(f"no answer on port {port}: {error}")
sys.exit(None if status == 200 else f"/readyz answers {status}")
