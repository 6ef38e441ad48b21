import io

import pytest

from systemone.engines import hardware


@pytest.mark.parametrize(
    ("vendor", "kind", "found"),
    [("0x10de", "0x030200", True), ("0x10de", "0x040300", False), ("0x8086", "0x030000", False)],
)
def test_a_card_is_found_on_the_bus(tmp_path, monkeypatch, vendor, kind, found):
    (tmp_path / "slot").mkdir()
    (tmp_path / "slot/vendor").write_text(f"{vendor}\n")
    (tmp_path / "slot/class").write_text(f"{kind}\n")
    monkeypatch.setattr(hardware, "PCI_DEVICES", tmp_path)
    assert hardware.has_nvidia_card() is found


def test_a_containers_limit_bounds_the_memory(tmp_path, monkeypatch):
    limit = tmp_path / "memory.max"
    monkeypatch.setattr(hardware, "MEMORY_LIMITS", [tmp_path / "none", limit])
    limit.write_text("4096\n")
    assert hardware.free_memory() == 4096
    limit.write_text("max\n")
    assert hardware.free_memory() > 4096


def test_the_threads_stay_within_a_containers_quota(monkeypatch):
    opened = open

    def with_quota(path, *args, **options):
        is_quota = path == "/sys/fs/cgroup/cpu.max"
        return io.StringIO("200000 100000") if is_quota else opened(path, *args, **options)

    monkeypatch.setattr("builtins.open", with_quota)
    monkeypatch.setattr("os.path.exists", lambda path: True)
    monkeypatch.setattr("os.cpu_count", lambda: 64)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64))
    assert hardware.usable_cores() == 2
