"""Decides whether a failure to process images is the caller's fault or the engine's."""

from collections.abc import Awaitable, Callable, Sequence

from PIL import Image

from systemone.engines.base import Prefix
from systemone.protocol.errors import SystemOneError, invalid

ORDINARY_SIZE = (224, 224)


async def process_images(
    process: Callable[[Sequence[Image.Image]], Awaitable[Prefix]], images: Sequence[Image.Image]
) -> Prefix:
    """Processors have no exception type of their own for an image that they cannot take.

    So the images are blamed only if an ordinary image passes and they then fail again.
    """
    try:
        try:
            return await process(images)
        except Exception as error:
            if _is_out_of_resources(error):
                raise
        await process([Image.new("RGB", ORDINARY_SIZE)])
    except Exception as error:
        raise _engine_failure() from error
    try:
        return await process(images)
    except Exception as error:
        if _is_out_of_resources(error):
            raise _engine_failure() from error
        raise invalid("images", f"the model cannot take these: {_root(error)}") from error


def _engine_failure() -> SystemOneError:
    return SystemOneError("BACKEND_UNAVAILABLE", "the engine failed while processing images; retry")


def _is_out_of_resources(error: BaseException) -> bool:
    root = _root(error)
    # PyTorch reports a failed allocation as a RuntimeError.
    return isinstance(root, MemoryError | OSError) or "memory" in str(root).lower()


def _root(error: BaseException) -> BaseException:
    """vLLM wraps a processor's exception in one whose message prints all of the inputs."""
    while error.__cause__ is not None:
        error = error.__cause__
    return error
