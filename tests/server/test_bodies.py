import gc
import gzip
import json
import tracemalloc
import zlib

import pytest

from systemone.server.bodies import INLINE_BYTES, STEP_BYTES, zstd
from tests.server.envelope import refusal
from tests.server.test_inference import sized
from tests.servers import TICKET, wait_until

BODY = json.dumps(TICKET).encode()
COMPRESS = {"zstd": zstd.compress, "gzip": gzip.compress}
MIB = 1 << 20

both = pytest.mark.parametrize("encoding", COMPRESS)


def post(server, content, encoding):
    return server.http.post(
        "/v1/systemone", content=content, headers={"Content-Encoding": encoding}
    )


def bomb(encoding):
    """One stream that inflates to a gigabyte."""
    if encoding == "zstd":
        stream = zstd.ZstdCompressor(level=1)
        return b"".join(stream.compress(bytes(MIB)) for _ in range(1024)) + stream.flush()
    # After a full flush a block refers to nothing before it, so it can be repeated.
    stream = zlib.compressobj(wbits=31)
    first, later = (stream.compress(bytes(MIB)) + stream.flush(zlib.Z_FULL_FLUSH) for _ in "12")
    return first + later * 1023


@both
@pytest.mark.parametrize(
    "size", [0, *(INLINE_BYTES + more for more in (-1, 0, 1, STEP_BYTES, STEP_BYTES + 1))]
)
def test_a_compressed_body_gets_the_plain_one_s_answers(server, encoding, size):
    reply = post(server, COMPRESS[encoding](BODY.rjust(size)), encoding)
    assert reply.json()["answers"] == server.post().json()["answers"]


@both
def test_it_may_come_in_several_streams_and_in_small_pieces(server, encoding):
    packed = COMPRESS[encoding](BODY[:100]) + COMPRESS[encoding](BODY[100:])
    pieces = (packed[start : start + 7] for start in range(0, len(packed), 7))
    for content in (packed, pieces):
        assert post(server, content, encoding.upper()).status_code == 200


@both
def test_the_limit_is_on_the_inflated_size(start_fake, encoding):
    server = start_fake({"request.max_body_bytes": 5000})
    assert post(server, COMPRESS[encoding](BODY.rjust(5000)), encoding).status_code == 200
    assert "5,000 bytes" in refusal(
        post(server, COMPRESS[encoding](BODY.rjust(5001)), encoding), 413
    )


@both
def test_a_bomb_is_refused_with_no_more_memory_than_the_limit(server, encoding):
    packed = bomb(encoding)
    tracemalloc.start()
    try:
        reply = post(server, packed, encoding)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert "over the limit" in refusal(reply, 413)
    assert peak < 1.5 * server.service.limits.body_bytes
    assert server.post().status_code == 200


@both
@pytest.mark.parametrize("kept", [0, 5, 100, -1])
def test_a_stream_that_is_cut_off_is_refused(server, encoding, kept):
    reply = post(server, COMPRESS[encoding](BODY)[:kept], encoding)
    assert f"its {encoding} stream is cut off" in refusal(reply, 400)


@both
def test_what_is_not_that_format_is_refused(server, encoding):
    for content in (BODY, COMPRESS[encoding](BODY) + b"and more"):
        assert f"is not valid {encoding}" in refusal(post(server, content, encoding), 400)


@both
def test_endless_empty_streams_are_refused(server, encoding):
    reply = post(server, COMPRESS[encoding](b"") * 50_000, encoding)
    assert "streams; send one" in refusal(reply, 400)


def test_an_upload_that_inflates_to_nothing_is_bounded_too(start_fake):
    server = start_fake({"request.max_body_bytes": 5000})
    header, empty_block = gzip.compress(b"")[:10], b"\x00\x00\x00\xff\xff"
    refusal(post(server, iter([header, empty_block * 2000]), "gzip"), 413)


@pytest.mark.parametrize("encoding", ["br", "deflate", "gzip, zstd"])
def test_another_encoding_is_refused_with_ours_named(server, encoding):
    assert "use zstd or gzip" in refusal(post(server, BODY, encoding), 400)


def test_identity_is_no_compression(server):
    assert post(server, BODY, "identity").status_code == 200


def test_a_stalled_upload_is_ended(start_fake):
    server = start_fake({"server.upload_timeout_seconds": 0.5})
    with server.send_raw(b'{"state"', length=1000) as connection:
        reply = connection.makefile("rb").read()
    assert reply.startswith(b"HTTP/1.1 504")
    assert b"did not arrive within 0.5 seconds" in reply


def test_uploads_share_a_bound_on_memory(start_fake):
    server = start_fake({"server.max_buffered_bytes": 100_000})
    request = sized(10_000)
    with server.send_raw(b" " * 80_000, length=90_000):
        wait_until(lambda: server.post(request).status_code == 503)
    wait_until(lambda: server.post(request).status_code == 200)


@pytest.mark.parametrize(
    "fate", ["malformed", "too long", "bad image", "timeout", "answered", "hung up"]
)
def test_a_request_frees_its_body_without_the_garbage_collector(server, fate):
    """The collector counts objects, not bytes, so it would let large bodies pile up."""
    requests = {
        "malformed": sized(1, priority="high"),
        "too long": sized(100_000),
        "bad image": sized(1, images=["AAAA"]),
    }
    body = json.dumps(requests.get(fate, sized(9_000))).encode().ljust(1_000_000)
    server.engine.paused = fate != "answered"
    headers = {"x_timeout_ms": "1"} if fate == "timeout" else {}
    gc.disable()
    tracemalloc.start()
    try:
        for count in range(1, 5):
            if fate == "hung up":
                with server.send_raw(body):
                    wait_until(lambda: server.engine.running)
                wait_until(lambda count=count: server.engine.aborted == count)
            else:
                assert server.post(body, **headers).is_success == (fate == "answered")
        wait_until(lambda: tracemalloc.get_traced_memory()[0] < 3 * len(body))
    finally:
        tracemalloc.stop()
        gc.enable()
