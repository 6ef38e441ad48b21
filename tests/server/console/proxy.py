"""A reverse proxy on loopback that terminates TLS and strips a path prefix."""

import contextlib
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

# The tests' browser resolves it to loopback.
PUBLIC_HOST = "tools.test"
MAKE_CERTIFICATE = (
    "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=a"
)


@contextlib.contextmanager
def https_proxy(server, prefix, folder):
    """It passes the public Host on and adds no X-Forwarded header. Its `url` has the prefix."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def forward(self):
            if not self.path.startswith(prefix):
                return self.send_error(404)
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            path = self.path.removeprefix(prefix)
            reply = server.http.request(
                self.command, path, headers=self.headers.items(), content=body
            )
            server.http.cookies.clear()  # only the browser may keep the cookie
            self.send_response_only(reply.status_code)
            for name, value in reply.headers.multi_items():
                if name not in ("content-length", "transfer-encoding"):
                    self.send_header(name, value)
            self.send_header("Content-Length", len(reply.content))
            self.end_headers()
            self.wfile.write(reply.content)

        do_GET = do_POST = do_DELETE = forward

    key, certificate = folder / "key.pem", folder / "certificate.pem"
    command = [*MAKE_CERTIFICATE.split(), "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy:
        proxy.socket = tls.wrap_socket(proxy.socket, True, do_handshake_on_connect=False)
        # The browser drops its first connection, over the self-signed certificate.
        proxy.handle_error = lambda *_: None
        threading.Thread(target=proxy.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield SimpleNamespace(url=f"https://{PUBLIC_HOST}:{proxy.server_port}{prefix}")
        finally:
            proxy.shutdown()
