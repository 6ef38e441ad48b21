"""Runs every check. One that fails does not stop the others."""

from collections.abc import Callable, Iterator

from systemone.config.catalog import load_catalog
from systemone.config.settings import Settings
from systemone.engines.checkpoint import locate
from systemone.engines.checkpoint_format import find_format
from systemone.engines.hardware import vllm_device
from systemone.engines.loading import INSTALL_VLLM, choose_engine
from systemone.protocol.errors import SetupError
from systemone.tools.doctor.driver import Gpu, find_driver
from systemone.tools.doctor.findings import Finding
from systemone.tools.doctor.fit import check_encoder_fit, check_fit
from systemone.tools.doctor.machine import check_driver, check_for_vllm, check_versions
from systemone.tools.doctor.plan import Plan
from systemone.tools.doctor.shape import measure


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
        engine, used = engine_and_gpus(settings, gpus)
        plans = [Plan.of(entry, settings, engine, used) for entry in entries]
    except SetupError as error:
        yield _problem("settings", error)
        return

    if all(plan.is_encoder for plan in plans):
        yield Finding("engine", "ok", f"{plans[0].engine}, on the CPU")
    elif gpus and vllm_device() != "cuda":
        fact = f"{engine}: there is a GPU but no vLLM for it, which is much faster"
        yield Finding("engine", "warning", fact, INSTALL_VLLM)
    else:
        yield Finding("engine", "ok", f"{engine}, on the {'GPU' if gpus else 'CPU'}")
    if any(plan.gpus and plan.engine == "vllm" for plan in plans):
        yield from check_for_vllm(max(plan.devices for plan in plans))
    for plan in plans:
        try:
            yield from _check_model(plan)
        except SetupError as error:
            yield _problem("model", error)


def engine_and_gpus(settings: Settings, gpus: list[Gpu]) -> tuple[str, list[Gpu]]:
    """The engine that language models would run on, and the GPUs that it can use."""
    engine = choose_engine(settings.backend.engine)
    return engine, [] if engine == "vllm" and vllm_device() == "cpu" else gpus


def _check_model(plan: Plan) -> Iterator[Finding]:
    entry, shape = plan.entry, measure(plan.entry.source)
    if not shape.on_disk:
        fact = f"{entry.name} is not on disk, so the first start downloads it"
        yield Finding("model", "warning", fact, "with no network, bring it in a bundle")
    if plan.is_encoder:
        yield check_encoder_fit(plan, shape)
        return
    yield from check_fit(plan, shape)
    if shape.on_disk:  # raises for a checkpoint that would answer wrongly
        find_format(entry, locate(entry.source), shape.config, plan.settings.backend)


def _problem(topic: str, error: SetupError) -> Finding:
    """Such a message is a cause, a semicolon and a remedy; or it lists several of these."""
    fact, _, remedy = str(error).rpartition("; ")
    if not fact or "\n" in fact:
        return Finding(topic, "problem", str(error), "fix that, and run this again")
    return Finding(topic, "problem", fact, remedy)
