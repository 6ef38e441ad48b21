"""A server's life: listen, load, keep the engines alive, and drain on a signal."""

import asyncio
import contextlib
import gc
import logging
import re
import signal
from typing import cast

import uvloop

from systemone.runtime.service import Service
from systemone.server.app import App
from systemone.server.listening import Listener
from systemone.server.middleware.origins import is_loopback

log = logging.getLogger(__name__)


def run(service: Service) -> None:
    """Serve until SIGTERM or Ctrl-C. Raises `SetupError` when an engine cannot be kept alive."""

    async def main() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        await serve(service, Listener(App(service), service.settings.server), stop)

    uvloop.run(main())


async def serve(service: Service, listener: Listener, stop: asyncio.Event) -> None:
    office = cast(App, listener.config.app).office
    log.info("Listening on %s", listener.url)
    if office.keyring.keys_on:
        log.info("Keys are on; accounts are in %s", office.database.path)
    elif is_loopback(service.settings.server.host):
        log.info("Keys are off; there are none in %s", office.database.path.parent)
    else:
        log.warning(
            "Anyone who can reach %s can use this server, because there are no keys in %s; "
            "make one with `systemone keys create --account NAME`",
            *(listener.url, office.database.path.parent),
        )
    async with office.running():
        await _serve_until(service, listener, stop)


async def _serve_until(service: Service, listener: Listener, stop: asyncio.Event) -> None:
    settings = service.settings.server
    http = asyncio.create_task(listener.serve([listener.socket]))
    engines = asyncio.create_task(_run_engines(service, listener.url))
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
        listener.should_exit = True
        await service.stop()
        await http


async def _run_engines(service: Service, url: str) -> None:
    await service.start()
    # What the imports and the models left stays for good; a collection over it stalls requests.
    gc.collect()
    gc.freeze()
    log.info("Ready on %s - try the playground at %s", url, _playground(url, service))
    await service.watch()


def _playground(url: str, service: Service) -> str:
    """An address that a browser can open, which "every interface" is not."""
    url = re.sub(r"//(0\.0\.0\.0|\[::\]):", "//localhost:", url)
    return f"{url}/{service.settings.server.root_path.strip('/')}".rstrip("/") + "/"
