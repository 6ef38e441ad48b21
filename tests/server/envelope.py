def refusal(reply, status):
    """The message of a reply that must be this error, in the envelope."""
    body = reply.json()
    assert reply.status_code == status, body
    assert body["error"].keys() >= {"code", "message", "detail", "request_id"}
    assert body["request_id"] == body["error"]["request_id"] == reply.headers["x-request-id"]
    assert body["error"]["code"] == reply.headers["x-system-one-error-code"]
    return body["error"]["message"]
