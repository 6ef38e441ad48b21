"""A dialect needs nothing but its line in the table."""

import msgspec
import pytest

from systemone.protocol.errors import invalid
from systemone.protocol.schema import Noul, Request
from systemone.server.dialects import DIALECTS
from systemone.server.dialects.base import Dialect, ParsedRequest
from systemone.tasks.base import Decoded
from systemone.tasks.decide.task import DECIDE
from tests.service.accounts.owner import Owner, bearer


class Claim(msgspec.Struct):
    text: str


class Verdict(msgspec.Struct):
    probability: float


class Problem(msgspec.Struct):
    title: str


def parse(raw):
    try:
        claim = msgspec.json.decode(raw.body, type=Claim)
    except msgspec.MsgspecError as error:
        raise invalid("body", str(error)) from error
    request = Request(state=claim.text, questions={"true": Noul()})
    decoded = Decoded(DECIDE, request, len(raw.body), len(raw.body))
    return ParsedRequest(decoded, lambda response: Verdict(response.answers["true"].noul))


@pytest.fixture
def _registered():
    dialect = Dialect(
        path="/v1/claims",
        parse=parse,
        render_error=lambda envelope, _: Problem(envelope.error.code),
        id="claims",
        summary="Judge a claim",
        requests=(Claim,),
        responses=(Verdict,),
        error=Problem,
    )
    DIALECTS.append(dialect)
    yield
    DIALECTS.remove(dialect)


@pytest.mark.usefixtures("_registered")
def test_a_registered_dialect_is_routed_charged_and_described(start_fake, tmp_path):
    key = bearer(Owner(tmp_path / "data").key(credits=5))
    http = start_fake().http
    reply = http.post("/v1/claims", json={"text": "It rains."}, headers=key)
    assert (reply.json().keys(), reply.headers["x-system-one-credits"]) == ({"probability"}, "1")
    assert http.post("/v1/claims", json={}, headers=key).json() == {"title": "INVALID_REQUEST"}
    assert http.post("/v1/claims", json={}).json() == {"title": "UNAUTHORIZED"}
    document = http.get("/openapi.json").json()
    assert document["paths"]["/v1/claims"]["post"]["operationId"] == "claims"
    assert document["components"]["schemas"]["Claim"]["additionalProperties"] is False
