"""These tests run the vLLM that users run, on a card that is not there. See `scripts/test-vllm`."""

import os

import pytest

from systemone.config.catalog import load_catalog
from systemone.config.settings import BackendSettings
from systemone.engines.vllm.arguments import prepare_environment
from systemone.tools.bench.models import write_model
from tests.fake_gpu import CARD_VARIABLE

if CARD_VARIABLE in os.environ:
    prepare_environment(load_catalog().default(gpu=True), BackendSettings())
else:
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(scope="session")
def card():
    return os.environ[CARD_VARIABLE]


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    shapes, folder = (
        {"dense": "qwen3-4b", "hybrid": "qwen3.5-4b"},
        tmp_path_factory.mktemp("models"),
    )
    return {kind: write_model(shape, None, folder, weights=False) for kind, shape in shapes.items()}
