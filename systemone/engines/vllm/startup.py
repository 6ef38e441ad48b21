"""Starts `AsyncLLM` with our scheduler, or says why it could not."""

import dataclasses
import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from typing import Any

from vllm import AsyncEngineArgs
from vllm.v1.engine.async_llm import AsyncLLM

from systemone.engines.vllm import core, metrics
from systemone.engines.vllm.arguments import CAUSE_VARIABLE
from systemone.protocol.errors import SetupError
from systemone.protocol.messages import suggest

_starting = threading.Lock()


def start(arguments: dict[str, Any]) -> AsyncLLM:
    known = [field.name for field in dataclasses.fields(AsyncEngineArgs)]
    for name in arguments.keys() - known:
        raise SetupError(f"engine_args.{name}: is unknown to vLLM; {suggest(name, known)}")
    config = AsyncEngineArgs(**arguments).create_engine_config()
    config.structured_outputs_config.backend = "guidance"
    scheduler = config.scheduler_config
    # vLLM names one for a model that its usual scheduler would answer wrongly.
    if scheduler.scheduler_cls is not None:
        raise SetupError(
            f"the model or `engine_args` asks for the scheduler {scheduler.scheduler_cls}, and "
            "systemone needs its own; choose another model, or leave `scheduler_cls` out"
        )
    scheduler.scheduler_cls = (
        core.AsyncPrefixGroupScheduler if scheduler.async_scheduling else core.PrefixGroupScheduler
    )
    with _starting, _main_not_run_again(), tempfile.NamedTemporaryFile("r") as causes:
        os.environ[CAUSE_VARIABLE] = causes.name
        try:
            llm = AsyncLLM.from_vllm_config(
                config, disable_log_stats=arguments.get("disable_log_stats", False)
            )
        except Exception as error:
            cause = (
                causes.readline().strip()
                or f"{error} A core that is killed has often run out of memory."
            )
            raise SetupError(f"vLLM could not start: {cause}") from error
        metrics.adopt(arguments["served_model_name"])
    return llm


@contextmanager
def _main_not_run_again() -> Iterator[None]:
    """A spawned child runs its parent's script again, unless that is a package's `__main__`."""
    main = sys.modules["__main__"]
    spec, main.__spec__ = getattr(main, "__spec__", None), ModuleSpec("__main__", None)
    try:
        yield
    finally:
        main.__spec__ = spec
