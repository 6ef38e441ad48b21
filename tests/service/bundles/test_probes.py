import pytest

from tests.fakes import arbitrary
from tests.service.bundles.conftest import edit, reseal, run


def drifting(amount, where):
    """An engine whose first label gains `amount` in prompts that hold `where`."""

    def logprobs(prompt, labels):
        values = arbitrary(prompt, labels)
        return [values[0] + amount * (where in prompt), *values[1:]]

    return lambda engine: setattr(engine, "logprobs", logprobs)


def test_a_bundle_verifies_wherever_it_is_moved(bundle, tmp_path):
    result = run("bundle", "verify", bundle.rename(tmp_path / "Zoë's drive, 2"))
    assert result.exit_code == 0, result.output
    assert result.output.count("moved 0.000000") == 5


def test_a_changed_answer_names_its_probe_alone(bundle, engines):
    engines.prepare = drifting(0.5, "Is the service healthy?")
    result = run("bundle", "verify", bundle)
    assert result.exit_code == 1
    assert "moved by over 0.001 in `json`. " in result.output
    assert "healthy.noul" in result.output
    assert run("bundle", "verify", bundle, "--tolerance", "0.5").exit_code == 0


def test_rounding_noise_passes(bundle, engines):
    engines.prepare = drifting(1e-4, "")
    assert run("bundle", "verify", bundle).exit_code == 0


def test_another_precision_is_shown_and_held_to_the_recordings_tolerance(bundle, engines):
    engines.prepare = drifting(0.1, "")
    result = run("bundle", "verify", bundle, "--dtype", "bfloat16")
    assert result.exit_code == 1
    assert "Recorded on fake (cpu, float32)" in result.output
    assert "Replayed on fake (cpu, bfloat16)" in result.output


def test_a_coarse_precision_has_a_wider_tolerance(model, engines, tmp_path):
    run("bundle", "create", model, "--out", tmp_path / "out", "--dtype", "bfloat16")
    engines.prepare = drifting(0.1, "")
    assert run("bundle", "verify", tmp_path / "out").exit_code == 0
    engines.prepare = drifting(4, "")
    assert run("bundle", "verify", tmp_path / "out").exit_code == 1


def test_a_sites_limits_do_not_fail_the_probes(bundle, monkeypatch):
    monkeypatch.setenv("SYSTEMONE_REQUEST_MAX_QUESTIONS", "1")
    assert run("bundle", "verify", bundle).exit_code == 0


def test_a_probe_cannot_fetch_a_url(bundle, server, monkeypatch):
    monkeypatch.setenv("SYSTEMONE_MULTIMODAL_ALLOW_REMOTE_URLS", "true")
    images = [f"{server.url}/healthz"]
    edit(bundle / "probes.json", lambda p: p["probes"]["image"]["request"].update(images=images))
    reseal(bundle)
    output = run("bundle", "verify", bundle).output
    assert "probe `image`" in output
    assert "allow_remote_urls" in output


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda recording: recording["probes"].clear(), "probes.json: is damaged"),
        (lambda recording: recording["probes"]["json"]["answers"].clear(), "probe `json`"),
    ],
)
def test_probes_that_check_nothing_do_not_pass(bundle, change, message):
    edit(bundle / "probes.json", change)
    reseal(bundle)
    result = run("bundle", "verify", bundle)
    assert (result.exit_code, message in result.output) == (1, True)


def test_a_flipped_bit_is_named_and_nothing_is_loaded(bundle, engines):
    weights = bundle / "model/model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1] + b"\0")
    (bundle / "model/LICENSE").unlink()
    result = run("bundle", "verify", bundle)
    assert result.exit_code == 1
    assert "model/model.safetensors: has a different SHA-256" in result.output
    assert "model/LICENSE: is missing" in result.output
    assert not engines.loaded
