"""What a caller sends to a test's server."""

from prometheus_client.parser import text_string_to_metric_families

from tests.servers import TICKET
from tests.service.accounts.owner import bearer


def headers(key):
    return bearer(key) if key else {}


def decide(server, state=TICKET["state"], questions=TICKET["questions"], key=None, **members):
    reply = server.post({"state": state, "questions": questions, **members}, **headers(key))
    assert reply.status_code == 200, reply.text
    return reply.json()


def send(server, decision_id, labels, key=None, status=200, **members):
    """The saved labels, or the error's message."""
    body = {"decision_id": decision_id, "labels": labels, **members}
    reply = server.http.post("/v1/feedback", json=body, headers=headers(key))
    assert reply.status_code == status, reply.text
    return reply.json()["labels"] if status == 200 else reply.json()["error"]["message"]


def recorded(server, decision_id, key=None):
    return server.http.get(f"/v1/decisions/{decision_id}", headers=headers(key))


def audits(server, key=None, **query):
    return server.http.get("/v1/audits", params=query, headers=headers(key))


def metric(server, name, **labels):
    families = text_string_to_metric_families(server.http.get("/metrics").text)
    [value] = [
        sample.value
        for family in families
        for sample in family.samples
        if sample.name == f"systemone_{name}" and labels.items() <= sample.labels.items()
    ]
    return value
