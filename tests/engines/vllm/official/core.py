"""vLLM's engine core in this process, with our arguments, our scheduler and the fake worker."""

import itertools
import time

from vllm.v1.engine import EngineCoreRequest
from vllm.v1.engine.core import EngineCore
from vllm.v1.executor import Executor

from systemone.config.catalog import load_catalog
from systemone.config.loading import load_settings
from systemone.engines.base import ScoreRequest
from systemone.engines.checkpoint import open_checkpoint
from systemone.engines.vllm.arguments import engine_arguments
from systemone.engines.vllm.sampling import Follower, PrefixGroup, score_params
from systemone.engines.vllm.startup import configure
from tests.engines.vllm.official.worker import answer, checksum

SUFFIX = 40
FAKE = {"load_format": "dummy", "worker_cls": "tests.engines.vllm.official.worker.FakeWorker"}


class Core:
    def __init__(self, folder, settings=None, **engine_args):
        entry = load_catalog().find(str(folder))
        given = {"backend.engine_args": FAKE | engine_args, **(settings or {})}
        arguments = engine_arguments(open_checkpoint(entry), entry, load_settings(None, given))
        self.config, _ = configure(arguments, fit_context=True)
        self.core = EngineCore(self.config, Executor.get_class(self.config), False)
        self.worker = self.core.model_executor.driver_worker.worker
        self.expected, self.groups = {}, itertools.count()

    def send(self, prefix, suffixes):
        """Sends a prefix group as `VllmEngine` does, and gives its members' ids."""
        group = next(self.groups)
        names = [f"{group}.{index}" for index in range(len(suffixes))]
        _, *followers = (Follower(*it, [5, 6], 0) for it in zip(names, suffixes, strict=True))
        marked = PrefixGroup(names[0], 1, len(prefix), followers)
        params = score_params(ScoreRequest(suffixes[0], [5, 6]), marked)
        request = EngineCoreRequest(
            names[0], prefix + suffixes[0], None, params, None, time.time(), *[None] * 3
        )
        self.core.add_request(*self.core.preprocess_add_request(request))
        for name, suffix in zip(names, suffixes, strict=True):
            self.expected[name] = answer(checksum(prefix + suffix))
        return names

    def abort(self, names):
        self.core.abort_requests(names)
        for name in names:
            self.expected.pop(name, None)

    def step(self):
        outputs, _ = self.core.step_fn()
        for batch in (outputs or {}).values():
            for output in (it for it in batch.outputs if it.request_id in self.expected):
                assert output.new_logprobs.logprobs[0][1] == self.expected.pop(output.request_id)

    def finish(self):
        """Checks every answer, and gives the tokens of each step."""
        for _ in range(10_000):
            if not (self.core.scheduler.has_requests() or self.core.batch_queue):
                break
            self.step()
        assert not self.expected
        return self.worker.take_steps()

    def ask(self, prefix, questions, first=1):
        self.send(prefix, [[first + number] * SUFFIX for number in range(questions)])
        return self.finish()
