"""Sign-ins to the console. Each belongs to a key, and ends with it."""

import time
from secrets import token_hex
from sqlite3 import Connection

from systemone.service.accounts.keys import hash_secret

SESSION_SECONDS = 7 * 86_400
MAX_PER_KEY = 50


def start_session(connection: Connection, key_id: str) -> str:
    """The token for the cookie."""
    token, now = token_hex(24), time.time()
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        connection.execute(
            "INSERT INTO sessions VALUES (?, ?, ?)",
            [hash_secret(token), key_id, now + SESSION_SECONDS],
        )
        connection.execute(
            """DELETE FROM sessions WHERE expires <= ? OR hash IN (
                SELECT hash FROM sessions WHERE key = ? ORDER BY expires DESC LIMIT -1 OFFSET ?)""",
            [now, key_id, MAX_PER_KEY],
        )
    return token


def key_of_session(connection: Connection, token: str) -> str | None:
    row = connection.execute(
        "SELECT key FROM sessions WHERE hash = ? AND expires > ?", [hash_secret(token), time.time()]
    ).fetchone()
    return row[0] if row else None


def end_session(connection: Connection, token: str) -> None:
    connection.execute("DELETE FROM sessions WHERE hash = ?", [hash_secret(token)])
