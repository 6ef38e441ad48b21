import signal
from functools import partial
from pathlib import Path

import pytest

from systemone.config.loading import load_settings
from systemone.fit.compare.isolation import run_isolated
from systemone.protocol.errors import SetupError


def test_work_is_done_in_another_process(tmp_path):
    run_isolated(partial(Path.touch, tmp_path / "done"))
    assert (tmp_path / "done").exists()


@pytest.mark.parametrize(
    ("work", "message"),
    [
        (partial(signal.raise_signal, signal.SIGKILL), "ended by SIGKILL, .* out of memory"),
        (partial(int, "x"), "ValueError: invalid literal"),
        (partial(load_settings, "none.yaml"), "^none.yaml"),
    ],
)
def test_any_failure_becomes_an_error_with_its_cause(work, message):
    with pytest.raises(SetupError, match=message):
        run_isolated(work)
