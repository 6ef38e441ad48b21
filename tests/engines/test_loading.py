import asyncio
import os

import pytest

from systemone.config.catalog import load_catalog
from systemone.config.settings import BackendSettings, Settings
from systemone.engines import loading
from systemone.protocol.errors import SetupError


def test_a_folder_without_a_model_is_named(tmp_path):
    settings = Settings(backend=BackendSettings(engine="transformers"))
    with pytest.raises(SetupError, match=r"has no config\.json"):
        asyncio.run(loading.load_engine(load_catalog().find(str(tmp_path)), settings))


@pytest.mark.parametrize(("given", "policy"), [(None, "PASSIVE"), ("ACTIVE", "ACTIVE")])
def test_pytorchs_threads_sleep_while_they_wait_unless_told_otherwise(monkeypatch, given, policy):
    async def policy_at_import(entry, settings):
        return os.environ["OMP_WAIT_POLICY"]

    monkeypatch.setattr(os, "environ", {"OMP_WAIT_POLICY": given} if given else {})
    monkeypatch.setattr(loading, "is_encoder", lambda entry: False)
    monkeypatch.setitem(loading.LOADERS, "transformers", policy_at_import)
    settings = Settings(backend=BackendSettings(engine="transformers"))
    assert asyncio.run(loading.load_engine(load_catalog().find("a/b"), settings)) == policy
