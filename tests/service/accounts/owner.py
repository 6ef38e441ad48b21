"""A server's owner, at the command line."""

import contextlib
import json
import os
import sqlite3

from click.testing import CliRunner

from systemone.cli import main
from systemone.config.loading import load_settings
from systemone.service.storage.backends import find_database
from systemone.service.storage.tables import ACCOUNTS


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

    def database(self, schema=ACCOUNTS):
        return find_database(load_settings(None, {"data_dir": str(self.data_dir)}), schema)

    def sql(self, statement, *values, schema=ACCOUNTS):
        """As another program would run it, past the storage layer."""
        if url := os.environ.get("SYSTEMONE_DATABASE_URL"):
            import psycopg

            connection, statement = (
                psycopg.connect(url, autocommit=True),
                statement.replace("?", "%s"),
            )
        else:
            connection = sqlite3.connect(self.data_dir / schema.file, isolation_level=None)
        with contextlib.closing(connection):
            cursor = connection.execute(statement, values)
            return cursor.fetchall() if cursor.description else []


def bearer(key):
    """For `server.post(**bearer(key))`, or as `headers`."""
    return {"authorization": f"Bearer {key}"}
