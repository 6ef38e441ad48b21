"""Which of the catalog's models fit this machine, found without the network."""

from msgspec import Struct, structs

from systemone.config.catalog import Entry
from systemone.config.settings import Settings
from systemone.engines.checkpoint import on_disk
from systemone.protocol.errors import SetupError
from systemone.tools.doctor.driver import find_driver
from systemone.tools.doctor.findings import gib
from systemone.tools.doctor.fit import (
    available_bytes,
    bytes_without_cache,
    check_encoder_fit,
    check_fit,
)
from systemone.tools.doctor.plan import Plan
from systemone.tools.doctor.report import engine_and_gpus
from systemone.tools.doctor.shape import Shape, measure


class Fit(Struct, frozen=True):
    # None: unknown.
    fits: bool | None
    reason: str
    on_disk: bool = False


def catalog_fit(entries: list[Entry], settings: Settings) -> list[Fit]:
    """Each entry as if it were served alone."""
    driver = find_driver()
    gpus = driver.gpus if driver else []
    try:
        engine, gpus = engine_and_gpus(settings, gpus)
    except SetupError as error:
        return [Fit(None, str(error))] * len(entries)
    fits = []
    for entry in entries:
        try:
            fits.append(_fit(Plan.of(entry, structs.replace(settings, model=[]), engine, gpus)))
        except SetupError as error:
            fits.append(Fit(None, str(error)))
    return fits


def _fit(plan: Plan) -> Fit:
    shape = measure(plan.entry.source) if on_disk(plan.entry.source) else _listed_shape(plan)
    findings = [check_encoder_fit(plan, shape)] if plan.is_encoder else check_fit(plan, shape)
    problems = [finding.fact for finding in findings if finding.status == "problem"]
    needed, available = bytes_without_cache(plan, shape), available_bytes(plan)
    if problems and needed <= available:  # such as FP8 on a card that lacks it
        return Fit(False, problems[0], shape.on_disk)
    memory = "GPU memory" if plan.gpus else "memory"
    reason = f"needs at least {gib(needed)} of {memory}, and has {gib(available)}"
    return Fit(not problems, reason, shape.on_disk)


def _listed_shape(plan: Plan) -> Shape:
    if (gigabytes := plan.entry.weights_gb) is None:
        raise SetupError("it is not on disk, and its entry has no `weights_gb`")
    kind, width = ("F32", 4) if plan.is_encoder else ("BF16", 2)
    return Shape(False, {}, {kind: int(gigabytes * 1e9 / width)})
