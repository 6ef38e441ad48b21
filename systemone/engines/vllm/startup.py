"""Starts `AsyncLLM` with our scheduler, or says why it could not."""

import dataclasses
import logging
import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from typing import Any, TextIO

from msgspec import Struct
from vllm import AsyncEngineArgs
from vllm.v1.engine.async_llm import AsyncLLM

from systemone.engines.hardware import vllm_device
from systemone.engines.vllm import child, metrics
from systemone.protocol.errors import SetupError
from systemone.protocol.messages import suggest

log = logging.getLogger(__name__)

# A hybrid model's prefix is shared up to a multiple of this. Each question computes the rest again,
# and a smaller unit means more hashes.
PREFIX_MATCH_UNIT = 8
# With some other kinds of layer, vLLM refuses the unit, and only after it has loaded the model.
FINE_MATCHING_MODELS = ("qwen3_5_text", "qwen3_5_moe_text", "qwen3_next")
NO_CAUSE = "it left no error message, as when the kernel kills it for lack of memory"

_starting = threading.Lock()


class Started(Struct, frozen=True):
    llm: AsyncLLM
    # False where the core runs another scheduler than ours.
    takes_prefix_groups: bool
    # What the core and its workers have written about their failures.
    causes: TextIO

    def cause_of_death(self) -> str:
        return "the engine was closed" if self.causes.closed else _first_cause(self.causes)


def start(arguments: dict[str, Any], *, fit_context: bool) -> Started:
    config, takes_groups = configure(arguments, fit_context=fit_context)
    llm, causes = _spawn(config, arguments)
    return Started(llm, takes_groups, causes)


def configure(arguments: dict[str, Any], *, fit_context: bool) -> tuple[Any, bool]:
    """vLLM's configuration, and whether it has our scheduler.

    With `fit_context`, vLLM lowers `max_model_len` to what its KV cache can hold.
    """
    known = [field.name for field in dataclasses.fields(AsyncEngineArgs)]
    for name in arguments.keys() - known:
        raise SetupError(f"engine_args.{name}: is unknown to vLLM; {suggest(name, known)}")
    config = AsyncEngineArgs(**arguments).create_engine_config()
    config.structured_outputs_config.backend = "guidance"
    if fit_context:
        # Passing -1 as the argument would fit the model's whole window instead of our limit.
        config.model_config.original_max_model_len = -1
    if vllm_device() == "cpu" and config.model_config.is_mm_prefix_lm:
        log.warning(
            "%s needs bidirectional attention within an image, which vLLM's CPU build lacks. For "
            "images, use `--engine transformers`",
            arguments["served_model_name"],
        )
    takes_groups = _use_our_scheduler(config.scheduler_config, arguments["served_model_name"])
    matches_finely = config.model_config.hf_text_config.model_type in FINE_MATCHING_MODELS
    if (
        takes_groups
        and matches_finely
        and is_recurrent(config)
        and "prefix_match_unit" not in arguments
    ):
        config.cache_config.prefix_match_unit = PREFIX_MATCH_UNIT
    return config, takes_groups


def is_recurrent(config: Any) -> bool:
    """Whether the prefix cache holds recurrent states."""
    return bool(config.model_config.is_hybrid and config.cache_config.enable_prefix_caching)


def _use_our_scheduler(config: Any, model: str) -> bool:
    # vLLM itself names a scheduler for a model that its usual one would answer wrongly.
    reason = f"the model or `engine_args` asks for {config.scheduler_cls}"
    if config.scheduler_cls is None:
        try:
            from systemone.engines.vllm import scheduler
        except ImportError as error:
            reason = f"this version of vLLM is not supported ({error})"
        else:
            # By name, or each of Ray's workers would import it to unpickle the configuration.
            kind = "Async" if config.async_scheduling else ""
            config.scheduler_cls = f"{scheduler.__name__}.{kind}PrefixGroupScheduler"
            return True
    log.warning(
        "%s runs without systemone's scheduler, because %s. Requests with many questions will "
        "be slower",
        *(model, reason),
    )
    return False


def _spawn(config: Any, arguments: dict[str, Any]) -> tuple[AsyncLLM, TextIO]:
    with _starting, _children_run(child.__name__), tempfile.NamedTemporaryFile() as named:
        os.environ[child.SERVER_PID_VARIABLE] = str(os.getpid())
        os.environ[child.CAUSE_VARIABLE] = named.name
        causes = open(named.name, errors="replace")  # noqa: SIM115
        try:
            no_stats = arguments.get("disable_log_stats", False)
            loggers = [] if no_stats else [metrics.stat_logger(arguments["served_model_name"])]
            llm = AsyncLLM.from_vllm_config(
                config, stat_loggers=loggers, disable_log_stats=no_stats
            )
            return llm, causes
        except Exception as error:
            with causes:
                cause = _first_cause(causes)
            cause = f"{error} The core stopped; {cause}" if cause == NO_CAUSE else cause
            raise SetupError(f"vLLM could not start: {cause}") from error


def _first_cause(causes: TextIO) -> str:
    """Later lines are consequences: a worker's failure makes the core fail too."""
    causes.seek(0)
    return causes.readline().strip() or NO_CAUSE


@contextmanager
def _children_run(module: str) -> Iterator[None]:
    """A spawned process first runs its parent's `__main__`, which may be the user's script.

    Neither multiprocessing nor vLLM can be told to run another, and vLLM's plugins load too late.
    """
    main = sys.modules["__main__"]
    spec, main.__spec__ = getattr(main, "__spec__", None), ModuleSpec(module, None)
    try:
        yield
    finally:
        main.__spec__ = spec
