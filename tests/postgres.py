"""A real PostgreSQL on loopback, in a folder of its own."""

import contextlib
import glob
import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import psutil
import psycopg

from tests.servers import wait_until

# Debian keeps the server's programs off the PATH.
PROGRAM = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
PASSWORD = "hunter2"


class Postgres:
    def __init__(self):
        self._folder, self._names = Path(tempfile.mkdtemp()), itertools.count()
        self._user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        if self._user:
            shutil.chown(self._folder, self._user)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"postgresql://owner:{PASSWORD}@127.0.0.1:{self.port}/postgres"
        flags = ["--username=owner", "--encoding=UTF8", "--locale=C", "--auth=trust", "--no-sync"]
        assert self._run("initdb", *flags).wait() == 0
        self.start()

    def start(self):
        flags = ["-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        self.process = self._run("postgres", *flags)

        def answers():
            assert self.process.poll() is None, (self._folder / "log").read_text()
            with contextlib.suppress(psycopg.OperationalError), psycopg.connect(self.url):
                return True

        wait_until(answers)

    def processes(self):
        parent = psutil.Process(self.process.pid)
        return [parent, *parent.children()]

    def kill(self):
        """With no chance to finish anything."""
        psutil.Process(self.process.pid).suspend()  # or it might start another child meanwhile
        parent, *children = self.processes()
        for child in children:
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()
        wait_until(lambda: all(map(_has_ended, children)))
        parent.kill()
        self.process.wait()

    def new_url(self):
        """Of an empty schema, which is quicker to make than a database."""
        name = f"test_{next(self._names)}"
        with psycopg.connect(self.url) as connection:
            connection.execute(f"CREATE SCHEMA {name}")
        return f"{self.url}?options=-csearch_path%3D{name}"

    def close(self):
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGQUIT)  # unlike a kill, it frees the shared memory
            self.process.wait()
        shutil.rmtree(self._folder)

    def _run(self, name, *flags):
        command = [Path(PROGRAM).resolve().with_name(name), "-D", self._folder / "data", *flags]
        with (self._folder / "log").open("ab") as log:
            return subprocess.Popen(command, user=self._user, cwd="/", stdout=log, stderr=log)


def _has_ended(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True
