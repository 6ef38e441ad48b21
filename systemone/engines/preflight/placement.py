"""How a model would run: on which engine, on which GPUs, in which dtype and in what share."""

from typing import Any

from msgspec import Struct

from systemone.config.catalog import Entry, load_catalog
from systemone.config.settings import Settings
from systemone.engines import checkpoint, hardware
from systemone.engines.encoder.checkpoint import holds_encoder
from systemone.engines.hardware import Gpu
from systemone.engines.preflight.size import ModelSize
from systemone.protocol.errors import SetupError

INSTALL_VLLM = "run `scripts/install`, or `pip install '.[cuda]'`, in a clone of systemone"
ENCODER_ENGINE, REMOTE_ENGINE = "onnxruntime", "openai"
BFLOAT16_CAPABILITY = (8, 0)
FP8_CAPABILITY = (8, 9)
POSITIVE_ARGUMENTS = (
    "gpu_memory_utilization",
    "kv_cache_memory_bytes",
    "max_num_batched_tokens",
    "max_num_seqs",
)
# The model types that vLLM knows to overflow in float16. Without bfloat16 it runs them in float32.
NEVER_FLOAT16 = {"gemma2", "gemma3", "gemma3_text", "glm4", "shieldgemma2"}


class Placement(Struct, frozen=True):
    entry: Entry
    settings: Settings
    size: ModelSize
    engine: str
    # All that the engine could use; none on the CPU.
    gpus: list[Gpu]
    # The language models that share them.
    models: int

    def __post_init__(self) -> None:
        for name, value in self.arguments.items():
            counted = name.endswith("_parallel_size") or name in POSITIVE_ARGUMENTS
            if counted and value is not None and not (isinstance(value, int | float) and value > 0):
                raise SetupError(f"engine_args.{name}: is {value!r}; give a number above 0")

    @property
    def is_encoder(self) -> bool:
        return self.engine == ENCODER_ENGINE

    @property
    def on_vllm_gpu(self) -> bool:
        return self.engine == "vllm" and bool(self.gpus)

    @property
    def arguments(self) -> dict[str, Any]:
        """The `engine_args` that were given."""
        given = self.entry.engine_args | self.settings.backend.engine_args
        return given if self.engine == "vllm" else {}

    @property
    def uses_ray(self) -> bool:
        """Whether `engine_args` asks for it, even if vLLM cannot run here."""
        given = self.entry.engine_args | self.settings.backend.engine_args
        backends = given.get("distributed_executor_backend"), given.get("data_parallel_backend")
        return "ray" in backends and self.settings.backend.engine != "transformers"

    @property
    def split(self) -> int:
        """The devices that share one copy of the weights."""
        return self._parallel("tensor") * self._parallel("pipeline") if self.gpus else 1

    @property
    def devices(self) -> int:
        return self.split * self._parallel("data")

    @property
    def used_gpus(self) -> list[Gpu]:
        return self.gpus[: self.devices]

    @property
    def share(self) -> float | None:
        """The most that the engine may take of a card. With None, vLLM takes all that is free."""
        given: float | None = self.arguments.get("gpu_memory_utilization")
        return given or (0.9 / self.models if self.models > 1 else None)

    @property
    def budget(self) -> float:
        """The bytes that it may take of each card, were the card free."""
        return (self.share or 1) * min(gpu.total_bytes for gpu in self.used_gpus)

    @property
    def given_dtype(self) -> str | None:
        for chosen in (self.settings.backend.dtype, self.arguments.get("dtype", "auto")):
            if chosen != "auto":
                return {"float": "float32", "half": "float16"}.get(chosen, str(chosen))
        return None

    @property
    def dtype(self) -> str:
        if self.is_encoder:
            return "float32"
        if self.given_dtype or not self.gpus:
            return self.given_dtype or "float32"
        allows_float16 = self.size.model_type not in NEVER_FLOAT16
        if self.engine != "vllm" or (self.size.dtype == "float16" and allows_float16):
            return self.size.dtype
        if self.has_capability(BFLOAT16_CAPABILITY):  # vLLM converts float32 too
            return "bfloat16"
        return "float16" if allows_float16 else "float32"

    def has_capability(self, capability: tuple[int, int]) -> bool:
        return all(gpu.capability >= capability for gpu in self.used_gpus)

    def _parallel(self, kind: str) -> int:
        return int(self.arguments.get(f"{kind}_parallel_size") or 1)


def place(entry: Entry, settings: Settings, size: ModelSize) -> Placement:
    if entry.encoder or size.is_encoder:
        return Placement(entry, settings, size, ENCODER_ENGINE, [], _language_models(settings))
    return Placement(entry, settings, size, *choose_engine(settings), _language_models(settings))


def choose_engine(settings: Settings) -> tuple[str, list[Gpu]]:
    """The engine for language models, and the GPUs that it would use."""
    if settings.backend.url:
        return REMOTE_ENGINE, []
    wanted, build, gpus = settings.backend.engine, hardware.vllm_device(), hardware.visible_gpus()
    if wanted != "transformers" and gpus and build == "cuda":
        return "vllm", gpus
    if wanted != "vllm":
        return "transformers", gpus if gpus and torch_fits_driver() else []
    if build == "cpu":
        return "vllm", []
    if gpus:
        raise SetupError(f"vLLM is not installed; {INSTALL_VLLM}")
    raise SetupError(
        "vLLM needs a CUDA GPU and none was found; use `--engine transformers`, "
        "or get vLLM's CPU build with `scripts/install --dev`"
    )


def torch_fits_driver() -> bool:
    """Within one major version, CUDA programs run on older drivers."""
    built, driver = hardware.cuda_of_torch(), hardware.find_driver()
    return built is not None and driver is not None and driver.cuda[0] >= built[0]


def _language_models(settings: Settings) -> int:
    """Encoders run on the CPU, and take no share of a card."""
    if len(settings.model) < 2 or settings.backend.url:
        return 1
    entries = map(load_catalog(settings.catalog).find, settings.model)
    folders = [checkpoint.on_disk(entry.source) for entry in entries if not entry.encoder]
    return max(1, sum(not (folder and holds_encoder(folder)) for folder in folders))
