"""A Unix socket in the data folder, through which `reload` and `drift` reach a running server.

Only the folder's owner can connect. A client sends a command's name as one line, and gets one
JSON reply.
"""

import asyncio
import contextlib
import logging
import os
import secrets
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from pathlib import Path
from typing import TypeAlias

import msgspec
from msgspec import Struct

from systemone.protocol.errors import SetupError

log = logging.getLogger(__name__)

FOLDER = "servers"
Command: TypeAlias = Callable[[], Awaitable[str]]


class ControlReply(Struct):
    url: str
    ok: bool
    text: str


@contextlib.asynccontextmanager
async def listening(
    data_dir: Path, url: str, commands: Mapping[str, Command]
) -> AsyncIterator[None]:
    """Serves `commands`, which return their output or raise `SetupError`."""

    async def handle(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError, ValueError):
            name = (await reader.readline()).decode().strip()
            try:
                if name not in commands:
                    raise SetupError(f"this server has no command `{name}`; restart it to upgrade")
                reply = ControlReply(url, True, await commands[name]())
            except SetupError as error:
                reply = ControlReply(url, False, str(error))
            writer.write(msgspec.json.encode(reply))
            await writer.drain()

    path = data_dir / FOLDER / f"{secrets.token_hex(8)}.sock"
    with contextlib.ExitStack() as stack:
        try:
            listener = stack.enter_context(_bound(path))
        except OSError as error:
            log.warning(
                "`systemone reload` cannot find this server (%s: %s); send it SIGHUP instead",
                *(path.parent, error.strerror),
            )
        else:
            stack.callback((await asyncio.start_unix_server(handle, sock=listener)).close)
        yield


def ask_servers(data_dir: Path, command: str) -> list[ControlReply]:
    """Gives the command to every server that uses this data folder, one after another."""
    folder, replies = data_dir / FOLDER, []
    try:
        for name in sorted(it for it in os.listdir(folder) if it.endswith(".sock")):
            with socket.socket(socket.AF_UNIX) as connection:
                try:
                    with _address(folder / name) as address:
                        connection.connect(address)
                except (ConnectionRefusedError, FileNotFoundError):
                    (folder / name).unlink(missing_ok=True)  # left by a server that was killed
                    continue
                connection.sendall(f"{command}\n".encode())
                with connection.makefile("rb") as stream:
                    replies.append(msgspec.json.decode(stream.read(), type=ControlReply))
    except FileNotFoundError:
        pass
    except PermissionError as error:
        raise SetupError(f"{folder}: cannot be opened; run this as the server's user") from error
    except (OSError, msgspec.DecodeError) as error:
        raise SetupError(f"a server gave no reply ({error}); its log may say why") from error
    if not replies:
        raise SetupError(
            f"no server is running with the data folder {data_dir}; give the same --data-dir or "
            "--config as `systemone serve` has"
        )
    return replies


def servers_of(data_dir: Path) -> list[str]:
    """The URLs of those that run. Any reply has one, also that to an unknown command."""
    with contextlib.suppress(SetupError):
        return [reply.url for reply in ask_servers(data_dir, "url")]
    return []


@contextlib.contextmanager
def _bound(path: Path) -> Iterator[socket.socket]:
    path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.parent.mkdir(mode=0o700, exist_ok=True)
    with socket.socket(socket.AF_UNIX) as listener, _address(path) as address:
        listener.bind(address)
        try:
            listener.listen()
            yield listener
        finally:
            path.unlink(missing_ok=True)


@contextlib.contextmanager
def _address(path: Path) -> Iterator[str]:
    """A socket's address has room for 107 bytes, so this one goes through its open folder."""
    folder = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)
