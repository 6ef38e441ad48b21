"""A server's life: listen, load, keep the engines alive, and drain on a signal."""

import asyncio
import contextlib
import gc
import logging
import signal

import uvloop

from systemone.server.app import App
from systemone.server.listening import Listener
from systemone.server.origins import is_loopback
from systemone.service import Service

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
    settings = service.settings.server
    log.info("Listening on %s", listener.url)
    if not is_loopback(settings.host):
        log.warning("Without keys, anyone who can reach %s can use this server", listener.url)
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
    log.info("Ready on %s", url)
    await service.watch()
