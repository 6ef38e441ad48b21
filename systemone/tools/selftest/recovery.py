"""Kills the engine core of the self-test's own server, and checks that the server replaces it."""

import time

from systemone.tools.selftest.checks import distance, tolerance_of
from systemone.tools.selftest.report import Outcome, verdict
from systemone.tools.selftest.requests import Body
from systemone.tools.selftest.server import TIMEOUT_SECONDS, LocalServer, RequestError


def check_recovery(server: LocalServer, body: Body) -> Outcome:
    children = server.process.children(recursive=True)
    # vLLM names the process, and Linux keeps 15 characters of a name.
    cores = [child for child in children if "EngineCor" in child.name()]
    if not cores:
        return Outcome("skipped", "this engine has no core process on this machine")
    before = server.ask(body)
    cores[0].kill()
    killed = time.monotonic()
    try:
        server.ask(body)
    except RequestError as error:
        if error.status not in (502, 503):
            raise
    refused = time.monotonic() - killed
    # The server may take a moment to notice, so one sign of readiness is not enough.
    while (after := _answer_if_ready(server, body)) is None:
        if time.monotonic() - killed > TIMEOUT_SECONDS:
            return Outcome("failed", f"no answer within {TIMEOUT_SECONDS} s of killing the core")
        time.sleep(0.25)
    seconds, moved = time.monotonic() - killed, distance([before], [after])
    return Outcome(
        verdict(moved <= tolerance_of(server.engine)),
        f"answers again {seconds:.0f} s after its core was killed, {moved:.2g} from before",
        {"seconds": seconds, "seconds_to_error": refused, "distance": moved},
    )


def _answer_if_ready(server: LocalServer, body: Body) -> Body | None:
    try:
        return server.ask(body) if server.is_ready() else None
    except RequestError as error:
        if error.status not in (502, 503):
            raise
        return None
