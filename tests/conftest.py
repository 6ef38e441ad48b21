import gc
import logging
import os
import signal

import pytest
from hypothesis import settings

from systemone.engines.hardware import vllm_device
from tests.servers import ROOT, FakeServer, ProcessServer

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

FREEZING = {"freeze": gc.freeze, "unfreeze": gc.unfreeze}

# Or each process that a test starts would compile the package anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# A shell starts a job in the background with Ctrl-C ignored, and some tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)

if "PYTEST_XDIST_WORKER" in os.environ:
    # Threads that wait for each other on busy cores are slower than one.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    os.environ.setdefault("VLLM_CPU_OMP_THREADS_BIND", "nobind")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One worker has the shared servers, each file stays whole, and the slow files go first."""
    for item in items:
        group = (
            "servers"
            if "real_server" in item.fixturenames
            else item.nodeid.partition("::")[0].replace("/", ".")
        )
        item.add_marker(pytest.mark.xdist_group(group))
    slow = {item.path for item in items if item.get_closest_marker("real")}
    items.sort(key=lambda item: item.path not in slow)


@pytest.fixture(autouse=True, scope="session")
def _no_settings_from_outside(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("SYSTEMONE_")]:
            patch.delenv(name)
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
        yield


@pytest.fixture(autouse=True, scope="module")
def _quick_collections():
    """Starting or stopping an engine collects garbage, which need not scan every library loaded."""
    gc.collect()
    gc.freeze()
    with pytest.MonkeyPatch.context() as patch:
        for name in FREEZING:
            patch.setattr(gc, name, lambda: None)
        yield


@pytest.fixture
def real_collections(monkeypatch):
    """For a test of what the product frees."""
    for name, function in FREEZING.items():
        monkeypatch.setattr(gc, name, function)


@pytest.fixture(autouse=True)
def _logging_as_it_was(monkeypatch):
    """A command that runs in this process configures logging, which later tests would see."""
    logger = logging.getLogger("systemone")
    monkeypatch.setattr(logger, "handlers", list(logger.handlers))
    monkeypatch.setattr(logger, "propagate", logger.propagate)
    level = logger.level
    yield
    logger.setLevel(level)


@pytest.fixture
def start_fake(tmp_path):
    """Starts servers on the fake engine: `start_fake({"request.max_questions": 2})`."""
    started = []

    def start(settings=None, **options):
        settings = {"data_dir": str(tmp_path / "data"), **(settings or {})}
        started.append(FakeServer(settings, **options))
        return started[-1]

    yield start
    for server in started:
        server.close()


@pytest.fixture(scope="session")
def postgres():
    from tests.postgres import PROGRAM, Postgres

    if PROGRAM is None:
        pytest.skip("PostgreSQL is not installed; Debian's package is postgresql")
    yield (running := Postgres())
    running.close()


@pytest.fixture
def on_postgres(postgres, monkeypatch):
    """The test's servers and commands use an empty PostgreSQL database."""
    monkeypatch.setenv("SYSTEMONE_DATABASE_URL", url := postgres.new_url())
    return url


@pytest.fixture(params=["sqlite", "postgresql"])
def either_database(request):
    if request.param == "postgresql":
        request.getfixturevalue("on_postgres")
    return request.param


@pytest.fixture
def server(start_fake):
    return start_fake()


@pytest.fixture
def start_process(tmp_path):
    """Starts `systemone serve` with the given flags, for a test that ends or harms it."""
    started = []

    def start(*flags, **options):
        started.append(ProcessServer(tmp_path, *flags, **options))
        return started[-1]

    yield start
    for server in started:
        server.close()


@pytest.fixture(scope="session")
def real_server(tmp_path_factory):
    """The one server of an engine that all tests share, in float32.

    It serves SmolVLM-256M-Instruct, its default, and SmolLM2-135M-Instruct.
    """
    started = {}

    def get(engine="transformers"):
        if engine == "vllm" and vllm_device() is None:
            pytest.skip("vLLM is not installed; run scripts/install --dev")
        if engine not in started:
            started[engine] = ProcessServer(
                tmp_path_factory.mktemp(engine),
                *("--model", "smolvlm-256m", "--model", "smollm2-135m"),
                *("--engine", engine, "--dtype", "float32"),
                *("--config", ROOT / "tests/patient.yaml"),
            )
        return started[engine]

    yield get
    for server in started.values():
        server.close()
