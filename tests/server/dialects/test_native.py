import base64
import io
import json
import tracemalloc

import pytest
from PIL import Image

from systemone.protocol.errors import SystemOneError
from systemone.server.bodies import zstd
from systemone.server.dialects.native import decode_multipart
from tests.server.envelope import refusal
from tests.servers import TICKET

# An estimate is read from labels, so the fake engine can answer it.
EXTRACTION = {
    "model": "clairic",
    "state": "A kettle.",
    "fields": {"price": {"type": "estimate", "min": 1, "max": 100}},
}
PREDICATE = {"input": "Hello.", "questions": [{"type": "predicate", "instructions": "Is it kind?"}]}


def png(colour):
    file = io.BytesIO()
    Image.new("RGB", (8, 8), colour).save(file, "PNG")
    return file.getvalue()


def request(*parts, **more):
    assets = {f"<{i}>": {"type": "image", "part": part} for i, part in enumerate(parts)}
    questions = {"same": {"type": "noul", "instructions": "Is <0> like <1>?"}}
    return json.dumps({"state": "Zoë", "questions": questions, "assets": assets, **more}).encode()


def form(*parts, boundary="edge"):
    head = f'--{boundary}\r\nContent-Disposition: form-data; name="%b"\r\n\r\n'.encode()
    body = b"".join(head % name.encode() + content + b"\r\n" for name, content in parts)
    return body + f"--{boundary}--\r\n".encode()


def post(server, body, content_type="multipart/form-data; boundary=edge", **headers):
    return server.post(body, content_type=content_type, **headers)


TWO = [("request", request("a", "b")), ("a", png("red")), ("b", png("blue"))]


@pytest.mark.parametrize("parts", [TWO, TWO[::-1]], ids=["in order", "reversed"])
def test_the_model_sees_the_images_in_the_order_of_the_assets(server, parts):
    assert post(server, form(*parts)).status_code == 200
    assert [image.getpixel((0, 0)) for image in server.engine.images] == [(255, 0, 0), (0, 0, 255)]
    assert "Zoë" in server.engine.prompts[0]
    assert "Is image 1 like image 2?" in server.engine.prompts[0]


def test_every_way_to_send_it_gets_the_same_answer(server):
    files = {name: (f"{name}.bin", content) for name, content in TWO}
    inline = {
        f"<{i}>": {"format": "png", "data_base64": base64.b64encode(content).decode()}
        for i, (_, content) in enumerate(TWO[1:])
    }
    replies = [
        post(server, form(*TWO)),
        post(server, zstd.compress(form(*TWO)), content_encoding="zstd"),
        post(server, form(*TWO, boundary="a b"), 'Multipart/Form-Data; Boundary="a b"'),
        server.http.post("/v1/systemone", files=files),
        server.post(request(assets=inline)),
    ]
    assert len({reply.json()["answers"]["same"]["noul"] for reply in replies}) == 1


def test_a_retry_with_another_boundary_is_the_same_request(server):
    def decoded(boundary):
        content_type = f"multipart/form-data; boundary={boundary}".encode()
        body = form(*TWO, boundary=boundary)
        return decode_multipart(content_type, body, server.service.limits, True)

    assert decoded("one").request == decoded("another").request
    assert decoded("one").body_bytes == len(form(*TWO, boundary="one"))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (form(*TWO[:2]), "assets.<1>.part: `b` is not a part of the body"),
        (form(*TWO, ("c", b"")), "body: no asset uses the part `c`"),
        (form(("request", request(assets=None)), TWO[1]), "body: no asset uses the part `a`"),
        (form(*TWO[1:]), "body: has no part named `request`"),
        (form(*TWO, TWO[1]), "body: two parts are named `a`"),
        (form(("request", request("a", "a")), TWO[1]), "assets.<1>.part: `a` belongs to another"),
        (form(*TWO)[:-20], "body: is cut off"),
        (form(*TWO).replace(b'; name="b"', b""), "body: a part has no name"),
        (form(*TWO, boundary="other"), "body: is not valid multipart"),
        (b"--edge\r\n" + b"A: b\r\n" * 1000, "body: is not valid multipart"),
        (b"", "body: is cut off"),
        (form(("request", b"{")), "body: is not valid JSON"),
        (form(*TWO[:2], ("b", b"text")), "images[1]: is not an image"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_faulty_body_is_refused(server, body, message):
    assert refusal(post(server, body), 400).startswith(message)


def test_the_header_needs_a_boundary(server):
    assert "has no boundary" in refusal(post(server, form(*TWO), "multipart/form-data"), 400)


def test_a_thousand_parts_are_refused_with_none_of_the_excess_kept(server):
    body = form(TWO[0], *((f"part-{index}", bytes(10_000)) for index in range(1000)))
    assert "has too many parts" in refusal(post(server, body), 400)
    tracemalloc.start()
    try:
        with pytest.raises(SystemOneError, match="has too many parts"):
            decode_multipart(
                b"multipart/form-data; boundary=edge", body, server.service.limits, True
            )
        assert tracemalloc.get_traced_memory()[1] < len(body) / 20
    finally:
        tracemalloc.stop()


def test_the_parts_are_held_to_the_limits_of_images_and_text(start_fake):
    server = start_fake({"multimodal.max_image_bytes": 100_000, "request.max_text_bytes": 1000})

    def send(size, **more):
        image = png("red").ljust(size, b"\0")
        return post(server, form(("request", request("a", **more)), ("a", image)))

    assert send(100_000).status_code == 200
    assert "is 100,001 bytes" in refusal(send(100_001), 400)
    assert "without images" in refusal(send(0, state="a" * 1000), 413)
    assert "has 5 images" in refusal(send(0, images=["a"] * 4), 400)


@pytest.fixture
def start_with(start_fake, tmp_path):
    """A server with a model for each of the given tasks, named after it."""

    def start(*tasks):
        models = [{"name": t, "source": {"hub": f"fake/{t}"}, "tasks": [t]} for t in tasks]
        (tmp_path / "models.yaml").write_text(json.dumps({"models": models}))
        return start_fake({"catalog": str(tmp_path / "models.yaml"), "model": list(tasks)})

    return start


def as_multipart(server, body):
    return server.http.post("/v1/systemone", files={"request": json.dumps(body)})


def test_the_extract_route_answers_as_the_main_one_does(start_with):
    server = start_with("decide", "extract")
    reply = server.http.post("/v1/extract", json=EXTRACTION).json()
    assert reply["model"] == "extract"
    assert 1 <= reply["answers"]["price"]["value"] <= 100
    assert reply == server.post(EXTRACTION).json() == as_multipart(server, EXTRACTION).json()


def test_the_extract_route_sends_questions_to_theirs(server):
    assert "post these to /v1/systemone" in refusal(
        server.http.post("/v1/extract", json=TICKET), 400
    )


def test_a_model_refuses_the_other_task_however_it_arrives(start_with):
    server = start_with("extract", "decide")
    replies = [
        as_multipart(server, {**EXTRACTION, "model": "decide"}),
        as_multipart(server, {**TICKET, "model": "extract"}),
        server.http.post("/v1/decisions", json={**PREDICATE, "model": "extract"}),
    ]
    assert [r.json()["error"]["code"] for r in replies] == ["BACKEND_CAPABILITY_UNSUPPORTED"] * 3
    assert server.http.post("/v1/decisions", json=PREDICATE).json()["model"] == "decide"
