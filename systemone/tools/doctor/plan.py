"""How a model would run: on which engine, on which GPUs, and in which dtype."""

from typing import Any

from msgspec import Struct

from systemone.config.catalog import Entry
from systemone.config.settings import Settings
from systemone.engines import checkpoint
from systemone.engines.encoder.checkpoint import holds_encoder
from systemone.protocol.errors import SetupError
from systemone.tools.doctor.driver import Gpu
from systemone.tools.doctor.shape import Shape

ENCODER_ENGINE = "onnxruntime"
BFLOAT16_CAPABILITY = (8, 0)
FP8_CAPABILITY = (8, 9)
POSITIVE_ARGUMENTS = ("gpu_memory_utilization", "kv_cache_memory_bytes", "max_num_batched_tokens")


class Plan(Struct, frozen=True):
    """How a model would run."""

    entry: Entry
    settings: Settings
    engine: str
    gpus: list[Gpu]

    def __post_init__(self) -> None:
        for name, value in self.arguments.items():
            counted = name.endswith("_parallel_size") or name in POSITIVE_ARGUMENTS
            if counted and value is not None and not (isinstance(value, int | float) and value > 0):
                raise SetupError(f"engine_args.{name}: is {value!r}; give a number above 0")

    @classmethod
    def of(cls, entry: Entry, settings: Settings, engine: str, gpus: list[Gpu]) -> "Plan":
        """`engine` and `gpus` are the language models'. An encoder always runs on the CPU."""
        folder = None if entry.encoder else checkpoint.on_disk(entry.source)
        if entry.encoder or (folder and holds_encoder(folder)):
            return cls(entry, settings, ENCODER_ENGINE, [])
        return cls(entry, settings, engine, gpus)

    @property
    def is_encoder(self) -> bool:
        return self.engine == ENCODER_ENGINE

    @property
    def arguments(self) -> dict[str, Any]:
        given = self.entry.engine_args | self.settings.backend.engine_args
        return given if self.engine == "vllm" else {}

    @property
    def split(self) -> int:
        """The devices that share one copy of the weights."""
        return self._size("tensor") * self._size("pipeline")

    @property
    def devices(self) -> int:
        return self.split * self._size("data")

    @property
    def used_gpus(self) -> list[Gpu]:
        return self.gpus[: self.devices]

    def has_capability(self, capability: tuple[int, int]) -> bool:
        return all(gpu.capability >= capability for gpu in self.used_gpus)

    def dtype(self, shape: Shape) -> str:
        if self.is_encoder:
            return "float32"
        for chosen in (self.settings.backend.dtype, self.arguments.get("dtype", "auto")):
            if chosen != "auto":
                return {"float": "float32", "half": "float16"}.get(chosen, str(chosen))
        if not self.gpus:
            return "float32"
        if self.engine == "vllm" and shape.dtype != "float16":  # it converts float32 to 16 bits
            return "bfloat16" if self.has_capability(BFLOAT16_CAPABILITY) else "float16"
        return shape.dtype

    def _size(self, parallelism: str) -> int:
        return int(self.arguments.get(f"{parallelism}_parallel_size") or 1)
