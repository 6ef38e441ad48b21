"""nginx on loopback, which terminates TLS and strips a path prefix."""

import contextlib
import os
import shutil
import socket
import subprocess
from types import SimpleNamespace

import pytest

from tests.servers import wait_until

# The tests' browser resolves it to loopback.
PUBLIC_HOST = "tools.test"
NGINX = shutil.which("nginx", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
MAKE_CERTIFICATE = (
    "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=a "
    "-keyout key.pem -out certificate.pem"
)
CONFIGURATION = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi;
    scgi_temp_path scgi;
    server {{
        listen 127.0.0.1:{port} ssl;
        ssl_certificate certificate.pem;
        ssl_certificate_key key.pem;
        location {prefix}/ {{
            proxy_pass {upstream}/;
            proxy_set_header Host $http_host;
            client_max_body_size 32m;
        }}
    }}
}}
"""

needs_nginx = pytest.mark.skipif(
    not (NGINX and shutil.which("openssl")), reason="nginx or openssl is not installed"
)


@contextlib.contextmanager
def https_proxy(server, prefix, folder):
    """It passes the public Host on and adds no X-Forwarded header. Its `url` has the prefix."""
    subprocess.run(MAKE_CERTIFICATE.split(), cwd=folder, check=True, capture_output=True)
    with socket.socket() as reserved:
        # Bound and not listening: the port stays ours, and nginx can still take it.
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        text = CONFIGURATION.format(port=port, prefix=prefix, upstream=server.url)
        (folder / "nginx.conf").write_text(text)
        with subprocess.Popen([NGINX, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as nginx:
            try:
                wait_until(lambda: (folder / "nginx.pid").exists() or nginx.poll() is not None)
                assert nginx.poll() is None
                yield SimpleNamespace(url=f"https://{PUBLIC_HOST}:{port}{prefix}")
            finally:
                nginx.terminate()
