"""A server's owner, at the command line."""

import contextlib
import json
import sqlite3

from click.testing import CliRunner

from systemone.cli import main


class Owner:
    def __init__(self, data_dir):
        self.data_dir = data_dir
        self.path = data_dir / "systemone.db"

    def attempt(self, *words):
        words = [*map(str, words), "--data-dir", str(self.data_dir)]
        return CliRunner().invoke(main, words, catch_exceptions=False)

    def run(self, *words):
        result = self.attempt(*words)
        assert result.exit_code == 0, result.output
        return result.stdout

    def refused(self, *words):
        """The message of a command that must fail."""
        result = self.attempt(*words)
        assert result.exit_code != 0
        assert result.stdout == ""
        return result.stderr

    def listing(self, *words):
        return json.loads(self.run(*words, "--json"))

    def key(self, account="acme", **limits):
        """A new key, for an account with these `credits` and this `rate`."""
        self.run("accounts", "set", account, *(f"--{name}={n}" for name, n in limits.items()))
        return self.run("keys", "create", "--account", account).strip()

    def balance(self, account="acme"):
        return {row["name"]: row["credits"] for row in self.listing("accounts", "list")}[account]

    def sql(self, statement, *values):
        with contextlib.closing(sqlite3.connect(self.path, isolation_level=None)) as connection:
            return connection.execute(statement, values).fetchall()


def bearer(key):
    """For `server.post(**bearer(key))`, or as `headers`."""
    return {"authorization": f"Bearer {key}"}
