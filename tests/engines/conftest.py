import asyncio

import pytest

from tests.engines.tiny import save_tiny


@pytest.fixture(scope="module")
def run():
    with asyncio.Runner() as runner:
        yield lambda work: runner.run(asyncio.wait_for(work, 900))


@pytest.fixture(scope="session")
def sliding_model(tmp_path_factory):
    """Half of its layers see only the last 64 tokens."""
    return save_tiny(
        tmp_path_factory.mktemp("sliding"),
        "gemma3_text",
        sliding_window=64,
        layer_types=["sliding_attention", "full_attention"],
    )
