"""Requests whose HTTP is unusual."""

import json
import socket
from http.client import HTTPResponse

import pytest

from tests.servers import TICKET

BODY = json.dumps(TICKET).encode()
START = b"POST /v1/systemone HTTP/1.1\r\n"
H2C = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\n"
WHOLE = b"Content-Length: %d\r\n\r\n%b" % (len(BODY), BODY)
CHUNKS = b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\n" % (len(BODY), BODY)


@pytest.fixture
def connection(server):
    with socket.create_connection(server.address, timeout=60) as connection:
        yield connection


def status_of(request, connection):
    connection.sendall(request)
    reply = HTTPResponse(connection)
    reply.begin()
    reply.read()
    return reply.status


@pytest.mark.parametrize("framed", [WHOLE, CHUNKS + b"\r\n"], ids=["whole", "chunked"])
def test_an_offer_to_upgrade_is_declined_and_the_request_answered(connection, framed):
    assert [status_of(START + H2C + framed, connection) for _ in range(2)] == [200, 200]


def test_an_offer_to_upgrade_may_also_ask_to_close(connection):
    offer = b"Connection: upgrade, close\r\nUpgrade: h2c\r\n"
    assert status_of(START + offer + WHOLE, connection) == 200


@pytest.mark.parametrize("sent", [b"CONNECT / HTTP/1.1\r\n\r\n", b"\x16\x03\x01"])
def test_what_is_no_request_gets_a_400(connection, sent):
    assert status_of(sent, connection) == 400


def test_a_length_may_have_any_number_of_leading_zeros(connection):
    padded = WHOLE.replace(b": ", b": " + b"0" * 5000, 1)
    assert status_of(START + padded, connection) == 200


def test_trailers_are_bounded_like_headers(connection):
    trailers = b"X-More: %b\r\n" % (b"a" * 1000) * 2000
    with pytest.raises(ConnectionError):
        status_of(START + CHUNKS + trailers + b"\r\n", connection)


def test_a_client_that_expects_100_continue_gets_it_before_it_sends_its_body(connection):
    connection.sendall(START + b"Expect: 100-continue\r\n" + WHOLE.removesuffix(BODY))
    assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
    assert status_of(BODY, connection) == 200


def test_pipelined_requests_are_answered_in_order(connection):
    last = b"HEAD /healthz HTTP/1.1\r\nConnection: close\r\n\r\n"
    connection.sendall(START + WHOLE + START + b"Content-Length: 0\r\n\r\n" + last)
    replies = connection.makefile("rb").read().split(b"HTTP/1.1 ")[1:]
    assert [reply[:3] for reply in replies] == [b"200", b"400", b"200"]


@pytest.mark.parametrize("sent", [b"", b"POST /v1/systemone HTTP/1.1\r\nHost: local"])
def test_a_connection_that_never_finishes_its_headers_is_closed(start_fake, sent):
    server = start_fake({"server.upload_timeout_seconds": 0.1})
    with socket.create_connection(server.address, timeout=60) as connection:
        connection.sendall(sent)
        assert connection.recv(1) == b""
