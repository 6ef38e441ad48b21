"""The models that a run tests: the configured one, or random ones in a real one's architecture."""

from pathlib import Path

from msgspec import Struct, structs

from systemone.config.catalog import load_catalog
from systemone.config.settings import Settings
from systemone.engines.checkpoint import locate
from systemone.engines.encoder.checkpoint import is_encoder
from systemone.engines.preflight.checks import check_start, default_model
from systemone.engines.preflight.placement import choose_engine
from systemone.protocol.errors import SetupError
from systemone.tools.bench.model_shapes import is_hybrid, write_model


class Subjects(Struct, frozen=True):
    name: str
    dummy_weights: bool
    # The settings of the engine whose answers are checked, and of transformers on the same weights.
    checked: Settings
    reference: Settings
    # The settings and the folder of the model that is timed.
    timed: Settings
    timed_folder: Path


def real_model(settings: Settings) -> Subjects:
    if len(settings.model) > 1:
        raise SetupError("the settings name several models; test one at a time, with --model")
    catalog = load_catalog(settings.catalog)
    entry = catalog.find(settings.model[0]) if settings.model else default_model(catalog, settings)
    check_start(entry, settings)
    if is_encoder(entry):
        raise SetupError(
            f"{entry.name}: is an encoder, and `selftest` checks language models; "
            "check it with `systemone eval`, or a bundle with `systemone bundle verify`"
        )
    folder = locate(entry.source)
    # The server reads a relative folder from beside its settings file, which is elsewhere.
    if settings.model and Path(settings.model[0]).is_dir():
        settings = structs.replace(settings, model=[str(folder.absolute())])
    return Subjects(entry.name, False, settings, _as_reference(settings), settings, folder)


def random_models(
    settings: Settings, shape: str | None, tokenizer: Path | None, scratch: Path
) -> Subjects:
    """Two engines cannot share vLLM's dummy weights, so answers are checked on a small model."""
    engine, gpus = choose_engine(settings)
    on_vllm = engine == "vllm"
    shape = shape or ("qwen3-4b" if gpus else "small-dense")
    small = "small-hybrid" if is_hybrid(shape) else "small-dense"
    folder = write_model(small, tokenizer, scratch, weights=True)
    checked = timed = structs.replace(settings, model=[str(folder)], catalog=None)
    if shape != small:
        folder = write_model(shape, tokenizer, scratch, weights=not on_vllm)
        dummy = {"load_format": "dummy"}
        timed = _with_backend(checked, engine_args=settings.backend.engine_args | dummy)
        timed = structs.replace(timed, model=[str(folder)])
    reference = _with_backend(_as_reference(checked), dtype="float32")
    return Subjects(shape, True, checked, reference, timed, folder)


def _as_reference(settings: Settings) -> Settings:
    """With `deterministic`, transformers gives each question a forward pass of its own."""
    return _with_backend(settings, engine="transformers", deterministic=True, engine_args={})


def _with_backend(settings: Settings, **changes: object) -> Settings:
    return structs.replace(settings, backend=structs.replace(settings.backend, **changes))
