import jsonschema
import pytest
from openapi_spec_validator import OpenAPIV31SpecValidator

from systemone.config.settings import RequestSettings, Settings
from systemone.protocol.errors import STATUS_OF_CODE
from systemone.server.app import App
from systemone.server.openapi import descriptions_and_examples, document
from tests.servers import TICKET

DOCUMENT = document(Settings())
DECIDE = DOCUMENT["paths"]["/v1/systemone"]["post"]


def fits(value, body, document=DOCUMENT):
    schema = {**body["content"]["application/json"]["schema"], "components": document["components"]}
    return jsonschema.Draft202012Validator(schema).is_valid(value)


def examples(body):
    return body["content"].get("application/json", {}).get("examples", {})


def test_the_served_document_is_valid_openapi(server):
    served = server.http.get("/openapi.json").json()
    assert served == DOCUMENT
    OpenAPIV31SpecValidator(served).validate()


def test_it_lists_every_route_and_no_other(server):
    routes = {
        (route.path, method.lower())
        for route in App(server.service).routes
        if getattr(route, "include_in_schema", False)
        for method in route.methods - {"HEAD"}
    }
    assert {(path, method) for path, item in DOCUMENT["paths"].items() for method in item} == routes


def test_every_type_and_key_is_described():
    """A type by its struct's docstring, and a key in openapi.yaml."""
    schemas = DOCUMENT["components"]["schemas"]
    keys = {
        f"{name}.{key}": member
        for name, schema in schemas.items()
        for key, member in schema["properties"].items()
    }
    assert [name for name, it in (schemas | keys).items() if "description" not in it] == []
    known = {*keys, *(key.partition(".")[2] for key in keys), *STATUS_OF_CODE}
    descriptions, examples = descriptions_and_examples()
    assert {key for key, text in descriptions.items() if text} - known == set()
    assert examples.keys() - schemas.keys() == set()


def test_every_example_fits_its_schema():
    operations = [each for item in DOCUMENT["paths"].values() for each in item.values()]
    bodies = [each["requestBody"] for each in operations if "requestBody" in each]
    bodies += [reply for each in operations for reply in each["responses"].values()]
    checked = [fits(one["value"], body) for body in bodies for one in examples(body).values()]
    assert checked == [True] * 20


@pytest.mark.parametrize("path", ["/v1/systemone", "/v1/decisions"])
def test_the_example_decision_is_answered_as_described(server, path):
    operation = DOCUMENT["paths"][path]["post"]
    reply = server.http.post(path, json=examples(operation["requestBody"])["decision"]["value"])
    assert reply.status_code == 200
    assert fits(reply.json(), operation["responses"]["200"])
    refused = server.http.post(path, json={})
    assert fits(refused.json(), operation["responses"]["400"])
    for answer in (reply, refused):
        described = operation["responses"][str(answer.status_code)]["headers"]
        ours = {name for name in answer.headers if name.startswith("x-")}
        assert ours - {"x-content-type-options"} <= {name.lower() for name in described}


def test_unknown_keys_are_allowed_as_the_setting_says():
    lenient = document(Settings(request=RequestSettings(unknown_keys="ignore")))
    assert fits(TICKET, DECIDE["requestBody"])
    assert not fits({**TICKET, "seed": 1}, DECIDE["requestBody"])
    assert fits({**TICKET, "seed": 1}, DECIDE["requestBody"], lenient)


def test_it_describes_keys_retries_and_every_error():
    assert DECIDE["security"] == [{"key": []}, {}]
    assert {"$ref": "#/components/parameters/Idempotency-Key"} in DECIDE["parameters"]
    assert "Retry-After" in DECIDE["responses"]["429"]["headers"]
    for code, status in STATUS_OF_CODE.items():
        assert status in (404, 405) or code in DECIDE["responses"][str(status)]["description"]
