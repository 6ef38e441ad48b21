import sys
from unittest.mock import Mock

import psutil
import pytest

from systemone.engines.vllm import child


def test_an_orphaned_core_exits_though_a_worker_has_gone_first(monkeypatch):
    gone, alive = Mock(kill=Mock(side_effect=psutil.NoSuchProcess(1))), Mock()
    monkeypatch.setattr(psutil.Process, "children", lambda *_, **__: [gone, alive])
    monkeypatch.setattr("os._exit", sys.exit)
    with pytest.raises(SystemExit):
        child.exit_with(Mock(is_running=lambda: False))
    assert alive.kill.called
