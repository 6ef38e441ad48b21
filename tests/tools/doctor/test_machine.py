import ctypes
import shutil
import subprocess
import sys

import pytest

from systemone.tools.doctor import driver, machine
from systemone.tools.doctor.driver import Driver, Gpu
from tests.tools.doctor.conftest import card

# The calls that the doctor makes, with cuda.h's signatures. The second card is too full to ask.
LIBCUDA = """
#include <stdio.h>
int cuDriverGetVersion(int *version) { *version = 12080; return 0; }
int cuInit(unsigned flags) { return 0; }
int cuDeviceGetCount(int *count) { *count = 2; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetName(char *name, int size, int d) { snprintf(name, size, "Card %d", d); return 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int d) { *bytes = 80UL << 30; return 0; }
int cuDeviceGetAttribute(int *value, int which, int d) { *value = which == 75 ? 8 : 6; return 0; }
int cuDevicePrimaryCtxRetain(void **context, int d) { return d == 1 ? 2 : 0; }
int cuCtxSetCurrent(void *context) { return 0; }
int cuMemGetInfo_v2(size_t *free, size_t *total) { *free = 70UL << 30; return 0; }
int cuDevicePrimaryCtxRelease_v2(int d) { return 0; }
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
def test_the_driver_is_asked_through_its_library(tmp_path, monkeypatch):
    build = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "stand-in.so"]
    subprocess.run(build, input=LIBCUDA, text=True, check=True)
    library = ctypes.CDLL(str(tmp_path / "stand-in.so"))
    monkeypatch.setattr(ctypes, "CDLL", lambda _: library)
    gpus = [Gpu("Card 0", (8, 6), 80 << 30, 70 << 30), Gpu("Card 1", (8, 6), 80 << 30, 0)]
    assert driver.find_driver() == Driver((12, 8), 0, gpus)


@pytest.mark.parametrize(
    ("vendor", "kind", "found"),
    [("0x10de", "0x030200", True), ("0x10de", "0x040300", False), ("0x8086", "0x030000", False)],
)
def test_a_card_is_found_on_the_bus(tmp_path, monkeypatch, vendor, kind, found):
    (tmp_path / "slot").mkdir()
    (tmp_path / "slot/vendor").write_text(f"{vendor}\n")
    (tmp_path / "slot/class").write_text(f"{kind}\n")
    monkeypatch.setattr(driver, "PCI_DEVICES", tmp_path)
    assert driver.has_nvidia_card() is found


@pytest.mark.parametrize(
    ("described", "message"),
    [
        ({}, "problem: there is an NVIDIA card, but no driver"),
        ({"driver": Driver((13, 0), 803, [])}, "does not match its kernel module"),
        ({"driver": Driver((13, 0), 999, [])}, "fails with CUDA error 999"),
        ({"driver": Driver((12, 8), 0, [card(80)])}, "upgrade to a driver for CUDA 13.0"),
        ({"driver": Driver((13, 0), 0, [card(32, capability=(7, 0))])}, "use one of 7.5 or later"),
        ({"driver": Driver((13, 0), 0, [card(80)]), "vllm": None}, "a GPU but no vLLM"),
        ({"has_card": False, "flags": ["--engine", "vllm"]}, "vLLM needs a CUDA GPU"),
    ],
)
def test_a_fault_of_the_machine_is_named(doctor, described, message):
    assert message in doctor(**described)


def test_a_wrong_setting_does_not_hide_the_drivers_fault(doctor, monkeypatch):
    monkeypatch.setenv("SYSTEMONE_SERVER_PROT", "1")
    found = doctor()
    assert "no driver" in found
    assert "did you mean `SYSTEMONE_SERVER_PORT`" in found


def test_a_package_that_is_missing_or_of_another_version_is_named(doctor, monkeypatch):
    installed, changed = machine._installed, {"msgspec": None, "transformers": "4.57.0"}
    monkeypatch.setattr(machine, "_installed", lambda name: changed.get(name, installed(name)))
    found = doctor(card(80))
    assert "msgspec is missing" in found
    assert "transformers is 4.57.0" in found


def test_vllm_needs_a_compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    assert "install gcc" in [finding.remedy for finding in machine.check_for_vllm(1)]


def test_on_this_machine_it_reports_without_importing_torch(model):
    command = [sys.executable, "-X", "importtime", "-m", "systemone", "doctor", "--model", model]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "versions  systemone" in done.stdout
    assert "GiB of weights" in done.stdout
    assert "| torch\n" not in done.stderr.replace("  ", "")
