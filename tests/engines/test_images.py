import asyncio

import pytest
from PIL import Image

from systemone.engines.images import process_images
from systemone.engines.supervisor import root_cause
from systemone.protocol.errors import SystemOneError

ODD = Image.new("RGB", (900, 1))


def failing(error, when):
    async def process(images):
        if when(images):
            raise ValueError("the processor failed on all of these inputs") from error
        return "processed"

    return asyncio.run(process_images(process, [ODD]))


def on_odd(images):
    return images[0] is ODD


@pytest.mark.parametrize(
    ("error", "when", "code"),
    [
        (ValueError("too narrow"), on_odd, "INVALID_REQUEST"),
        (ZeroDivisionError("division by zero"), on_odd, "INVALID_REQUEST"),
        (ValueError("size must have a shortest_edge"), bool, "BACKEND_UNAVAILABLE"),
        (RuntimeError("can't allocate memory"), on_odd, "BACKEND_UNAVAILABLE"),
        (MemoryError("none left"), on_odd, "BACKEND_UNAVAILABLE"),
    ],
)
def test_only_a_failure_that_depends_on_the_image_is_the_callers(error, when, code):
    with pytest.raises(SystemOneError) as raised:
        failing(error, when)
    assert raised.value.code == code
    assert str(error) in root_cause(raised.value)
    assert (str(error) in str(raised.value)) is (code == "INVALID_REQUEST")


def test_a_failure_that_does_not_recur_is_no_error():
    outcomes = iter([True, False, False])
    assert failing(RuntimeError("already borrowed"), lambda _: next(outcomes)) == "processed"
