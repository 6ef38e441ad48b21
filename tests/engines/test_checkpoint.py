import hashlib

import pytest

from systemone.engines import checkpoint


@pytest.mark.parametrize("shared_store", [False, True])
def test_weights_in_the_hubs_cache_are_not_hashed_again(tmp_path, monkeypatch, shared_store):
    plain, snapshot = tmp_path / "plain", tmp_path / "models--a--b/snapshots/c0ffee"
    blob = tmp_path / "models--a--b/blobs" / hashlib.sha256(b"weights").hexdigest()
    stored = tmp_path / "blobs/ab" / ("ab" * 32) if shared_store else blob
    for folder in (plain, snapshot, blob.parent, stored.parent):
        folder.mkdir(parents=True, exist_ok=True)
    stored.write_bytes(b"weights")
    if shared_store:
        blob.symlink_to(f"../../blobs/ab/{stored.name}")
    (snapshot / "model.safetensors").symlink_to(f"../../blobs/{blob.name}")
    (plain / "model.safetensors").write_bytes(b"weights")

    expected = checkpoint.digest_of(plain)
    monkeypatch.setattr(checkpoint, "sha256_of", lambda _: pytest.fail("the weights were read"))
    assert checkpoint.digest_of(snapshot) == expected
