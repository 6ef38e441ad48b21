"""Runs a server: listen, load the models, supervise them, and reload or drain on a signal."""

import asyncio
import contextlib
import gc
import logging
import re
import signal
import sys
from collections.abc import Callable
from typing import cast

import msgspec
import uvloop

from systemone.config.loading import data_folder
from systemone.config.settings import Settings
from systemone.engines import supervisor
from systemone.protocol.errors import SetupError
from systemone.server import control
from systemone.server.app import App
from systemone.server.http_server import HttpServer
from systemone.server.middleware import is_loopback
from systemone.service.service import Service

log = logging.getLogger(__name__)

# With the default of 700 objects, each collection would scan the requests in flight to no gain.
GC_THRESHOLD = 50_000
# PyTorch gives up the GIL at each operation, and the event loop at each system call. With Python's
# default, each would then wait 5 ms for a worker thread that is parsing another account's body.
GIL_SWITCH_SECONDS = 0.0002


def run(service: Service, read_settings: Callable[[], Settings] | None = None) -> None:
    """Serve until SIGTERM or Ctrl-C. Raises `SetupError` when an engine cannot be kept alive."""

    async def main() -> None:
        loop, stop, hangup = asyncio.get_running_loop(), asyncio.Event(), asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, stop.set)
        loop.add_signal_handler(signal.SIGHUP, hangup.set)
        http_server = HttpServer(App(service), service.settings.server)
        await serve(service, http_server, stop, hangup, read_settings)

    sys.setswitchinterval(GIL_SWITCH_SECONDS)
    uvloop.run(main())


async def serve(
    service: Service,
    http_server: HttpServer,
    stop: asyncio.Event,
    hangup: asyncio.Event | None = None,
    read_settings: Callable[[], Settings] | None = None,
) -> None:
    """Setting `hangup` reloads the files that `read_settings` then names."""

    async def reload(*, force: bool = False) -> str:
        lines = await service.heads.reload(read_settings or (lambda: service.settings), force=force)
        return "\n".join(lines) or "No calibration or classifier is configured."

    async def drift() -> str:
        return msgspec.json.encode(app.drift.report()).decode()

    app = cast(App, http_server.config.app)
    accounts = app.accounts
    log.info("Listening on %s", http_server.url)
    if accounts.key_cache.keys_on:
        log.info("Keys are on; accounts are in %s", accounts.database.name)
    elif is_loopback(service.settings.server.host):
        log.info("Keys are off; there are none in %s", accounts.database.place)
    else:
        log.warning(
            "Anyone who can reach %s can use this server, because there are no keys in %s; "
            "make one with `systemone keys create --account NAME`",
            *(http_server.url, accounts.database.place),
        )
    if app.auth.token and not accounts.key_cache.keys_on:
        log.warning(
            "Until there is a key, reviewing needs this server's token: %s#review?token=%s",
            *(_playground(http_server.url, service), app.auth.token),
        )
    commands = control.listening(
        data_folder(service.settings),
        http_server.url,
        {"reload": reload, "reload --force": lambda: reload(force=True), "drift": drift},
    )
    service.observers.append(service.heads.note_use)
    app.decisions.start()
    reloading = asyncio.create_task(_reload_on(hangup or asyncio.Event(), service, reload))
    try:
        async with accounts.running(), commands:
            await _serve_until(service, http_server, stop)
    finally:
        reloading.cancel()
        await asyncio.to_thread(app.decisions.close)


async def _reload_on(hangup: asyncio.Event, service: Service, reload: control.Command) -> None:
    """A signal that comes during the start or another reload takes effect after it."""
    await service.started.wait()
    while await hangup.wait():
        hangup.clear()
        with contextlib.suppress(SetupError):  # it has been logged
            await reload()


async def _serve_until(service: Service, http_server: HttpServer, stop: asyncio.Event) -> None:
    settings = service.settings.server
    http = asyncio.create_task(http_server.serve([http_server.socket]))
    engines = asyncio.create_task(_run_engines(service, http_server.url))
    stopped = asyncio.create_task(stop.wait())
    try:
        done, _ = await asyncio.wait([http, engines, stopped], return_when="FIRST_COMPLETED")
        for task in done:
            task.result()
        log.info("Stopping once the requests in flight are answered")
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(service.drain(), settings.shutdown_seconds)
    finally:
        engines.cancel()
        stopped.cancel()
        http_server.should_exit = True
        await service.stop()
        await http


async def _run_engines(service: Service, url: str) -> None:
    logged = None
    while not service.started.is_set():
        try:
            await service.start()
        except supervisor.BackEndAway as error:  # the two are often started together
            if str(error) != logged:
                log.error("Waiting for %s", logged := str(error))
            await asyncio.sleep(supervisor.RECONNECT_SECONDS)
    # The objects from start-up are never freed, and scanning them would stall requests.
    gc.collect()
    gc.freeze()
    gc.set_threshold(GC_THRESHOLD)
    log.info("Ready on %s - try the playground at %s", url, _playground(url, service))
    await service.watch()


def _playground(url: str, service: Service) -> str:
    """A browser cannot open 0.0.0.0 or [::], so those become localhost."""
    url = re.sub(r"//(0\.0\.0\.0|\[::\]):", "//localhost:", url)
    return f"{url}/{service.settings.server.root_path.strip('/')}".rstrip("/") + "/"
