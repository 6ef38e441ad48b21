import base64
import json

import pytest

from tests.clients.conftest import HERE, square
from tests.servers import TICKET


@pytest.mark.real
def test_the_typesafe_sdk_decides_sees_lists_and_raises(node, live, expected):
    photo = base64.b64encode(square("red") + bytes(1024)).decode()
    given = json.dumps({"url": live.url, "ticket": TICKET, "photo": photo})
    got = json.loads(node((HERE / "typesafe.mjs").read_text(), given))

    assert [headers["content-encoding"] for headers in got["sent"][:2]] == ["zstd", "zstd"]
    assert got["sent"][1]["content-type"].startswith("multipart/form-data")
    refund, team, urgency = got["decided"]["answers"].values()
    assert refund["noul"] == expected["refund"]
    assert team["probabilities"] == expected["team"]
    assert urgency["score"] == expected["urgency"]
    assert got["seen"]["answers"]["colour"]["choice"] == "red"
    assert got["models"][0]["name"] == got["decided"]["model"]
    assert got["error"]["name"] == "BadRequestError"
    assert "`box` questions are not supported" in got["error"]["message"]
    assert got["error"]["requestId"]


def test_the_lock_file_names_no_registry():
    assert "://" not in (HERE / "package-lock.json").read_text()
