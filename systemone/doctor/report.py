"""Runs every check. One that fails does not stop the others."""

from collections.abc import Callable, Iterator

from systemone.config.catalog import load_catalog
from systemone.config.settings import Settings
from systemone.doctor.driver import find_driver
from systemone.doctor.findings import Finding
from systemone.doctor.fit import check_fit
from systemone.doctor.machine import check_driver, check_for_vllm, check_versions
from systemone.doctor.plan import Plan
from systemone.doctor.shape import measure
from systemone.engines.hardware import vllm_device
from systemone.engines.loading import INSTALL_VLLM, choose_engine
from systemone.protocol.errors import SetupError


def run_checks(get_settings: Callable[[], Settings]) -> Iterator[Finding]:
    """`get_settings` gives the settings that `serve` would run on, or raises why there are none."""
    yield from check_versions()
    driver = find_driver()
    yield from check_driver(driver)
    gpus = driver.gpus if driver else []
    try:
        settings = get_settings()
        catalog = load_catalog(settings.catalog)
        entries = [catalog.find(name) for name in settings.model]
        entries = entries or [catalog.default(gpu=bool(gpus))]
        engine = choose_engine(settings.backend.engine)
        used = [] if engine == "vllm" and vllm_device() == "cpu" else gpus
        plans = [Plan(entry, settings, engine, used) for entry in entries]
    except SetupError as error:
        yield _problem("settings", error)
        return

    if gpus and vllm_device() != "cuda":
        fact = f"{engine}: there is a GPU but no vLLM for it, which is much faster"
        yield Finding("engine", "warning", fact, INSTALL_VLLM)
    else:
        yield Finding("engine", "ok", f"{engine}, on the {'GPU' if gpus else 'CPU'}")
    if used and engine == "vllm":
        yield from check_for_vllm(max(plan.devices for plan in plans))
    for plan in plans:
        try:
            shape = measure(plan.entry.source)
        except SetupError as error:
            yield _problem("model", error)
            continue
        if not shape.on_disk:
            fact = f"{plan.entry.name} is not on disk, so the first start downloads it"
            yield Finding("model", "warning", fact, "with no network, bring it in a bundle")
        yield from check_fit(plan, shape)


def _problem(topic: str, error: SetupError) -> Finding:
    """Such a message is a cause, a semicolon and a remedy; or it lists several of these."""
    fact, _, remedy = str(error).rpartition("; ")
    if not fact or "\n" in fact:
        return Finding(topic, "problem", str(error), "fix that, and run this again")
    return Finding(topic, "problem", fact, remedy)
