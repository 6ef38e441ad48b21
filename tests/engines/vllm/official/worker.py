"""A vLLM worker for a card that is not there.

vLLM builds the model's layers without their weights, and so chooses their kernels and caches as it
would on the card. A step then moves checksums of tokens through the cache blocks that the scheduler
gives it, where the kernels would move keys, values and recurrent states. An answer depends on all
that the step read, so it is right only if the scheduler's blocks held the prompt's own past.
"""

import tempfile
import zlib
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import torch
from vllm.config import set_current_vllm_config
from vllm.distributed import init_distributed_environment, initialize_model_parallel
from vllm.model_executor.layers.mamba.abstract import get_kv_cache_checkpoint_alignment
from vllm.model_executor.layers.mamba.checkpoint import compute_mamba_prefill_checkpoints
from vllm.model_executor.model_loader.utils import initialize_model
from vllm.platforms import current_platform
from vllm.utils.torch_utils import set_default_torch_dtype
from vllm.v1.kv_cache_interface import MambaSpec
from vllm.v1.outputs import EMPTY_MODEL_RUNNER_OUTPUT, LogprobsLists, ModelRunnerOutput
from vllm.v1.worker.gpu.attn_utils import get_kv_cache_layer_configs
from vllm.v1.worker.worker_base import CompilationTimes, WorkerBase

from systemone.engines.hardware import find_driver


def checksum(tokens, start=0):
    return zlib.crc32(np.ascontiguousarray(tokens, np.int32), start)


def answer(read):
    """The log-probability of every label, from the checksum of a prompt."""
    return -(read % 2**20) / 2**16


@dataclass
class Sequence:
    tokens: np.ndarray
    labels: list[int]
    blocks: list[list[int]]
    computed: int


class FakeWorker(WorkerBase):
    def init_device(self):
        major, minor = find_driver().gpus[0].capability
        card = SimpleNamespace(major=major, minor=minor, multi_processor_count=128)
        torch.cuda.get_device_properties = lambda *_: card
        torch.cuda.Stream = torch.cuda.Event = lambda *_, **__: None
        type(current_platform).current_device = staticmethod(lambda: "meta")
        with set_current_vllm_config(self.vllm_config):
            if not torch.distributed.is_initialized():
                self.rendezvous = tempfile.TemporaryDirectory()
                init_distributed_environment(1, 0, f"file://{self.rendezvous.name}/a", 0, "gloo")
                initialize_model_parallel(backend="gloo")

    def load_model(self, **_):
        with set_default_torch_dtype(self.model_config.dtype), torch.device("meta"):
            self.model = initialize_model(self.vllm_config)

    def get_kv_cache_layer_configs(self):
        return get_kv_cache_layer_configs(self.vllm_config)

    def determine_available_memory(self):
        weights = sum(weight.nbytes for weight in self.model.parameters())
        free = find_driver().gpus[0].total_bytes - weights - (2 << 30)
        return self.cache_config.kv_cache_memory_bytes or free

    def initialize_from_config(self, config):
        self.cache = config
        self.sequences, self.steps = {}, []
        size = max(group.block_size for group in config.kv_cache_groups)
        # An attention block holds its tokens, and a recurrent one a checksum in its first place.
        self.memory = np.full((config.num_blocks, size), -1, np.int64)
        self.alignment = get_kv_cache_checkpoint_alignment(self.vllm_config)

    def compile_or_warm_up_model(self):
        return CompilationTimes(0, 0)

    def update_max_model_len(self, length):
        self.model_config.max_model_len = length

    def get_supported_tasks(self):
        return ("generate",)

    def reset_encoder_cache(self):
        pass

    def take_steps(self):
        """The tokens of each step since the last call."""
        steps, self.steps = self.steps, []
        return steps

    def execute_model(self, step):
        for name in step.finished_req_ids:
            self.sequences.pop(name, None)
        for new in step.scheduled_new_reqs:
            tokens, labels = (
                np.asarray(new.prefill_token_ids),
                new.sampling_params.logprob_token_ids,
            )
            blocks = [list(ids) for ids in new.block_ids]
            self.sequences[new.req_id] = Sequence(
                tokens, labels or [], blocks, new.num_computed_tokens
            )
        cached = step.scheduled_cached_reqs
        for name, blocks in zip(cached.req_ids, cached.new_block_ids, strict=True):
            for table, added in zip(self.sequences[name].blocks, blocks or (), strict=False):
                table += added
        for source, target in step.kv_cache_block_copies or ():
            self.memory[target] = self.memory[source]
        if not step.num_scheduled_tokens:
            return EMPTY_MODEL_RUNNER_OUTPUT
        self.steps.append(step.total_num_scheduled_tokens)
        self.output = self._forward(step.num_scheduled_tokens)
        return None

    def sample_tokens(self, grammar):
        if grammar:  # the lowest token that the grammar allows
            for name, mask in zip(
                grammar.structured_output_request_ids, grammar.grammar_bitmask, strict=True
            ):
                row = self.output.req_ids.index(name)
                if self.output.sampled_token_ids[row]:
                    token = int(np.unpackbits(mask.view(np.uint8), bitorder="little").argmax())
                    self.output.sampled_token_ids[row] = [token]
                    self.output.logprobs.logprob_token_ids[row, 0] = token
        for name, sampled in zip(self.output.req_ids, self.output.sampled_token_ids, strict=True):
            self.sequences[name].tokens = np.append(self.sequences[name].tokens, sampled)
        return self.output

    def _forward(self, counts):
        chunks = [(self.sequences[name], count) for name, count in counts.items()]
        read = [
            self._recur(chunks, index, group.block_size)
            if isinstance(next(iter(group.kv_cache_specs.values())), MambaSpec)
            else self._attend(chunks, index, group.block_size)
            for index, group in enumerate(self.cache.kv_cache_groups)
        ]
        width = 1 + max(len(sequence.labels) for sequence, _ in chunks)
        ids = np.zeros((len(chunks), width), np.int32)
        values, sampled = np.zeros_like(ids, np.float32), []
        for row, ((sequence, count), *sums) in enumerate(zip(chunks, *read, strict=True)):
            sequence.computed += count
            sampled.append([0] if sequence.computed >= len(sequence.tokens) else [])
            ids[row, 1 : 1 + len(sequence.labels)] = sequence.labels
            values[row] = answer(sums[0] if len(set(sums)) == 1 else sum(sums))
        logprobs = LogprobsLists(ids, values, np.ones(len(chunks), np.int32))
        return ModelRunnerOutput(req_ids=[*counts], sampled_token_ids=sampled, logprobs=logprobs)

    def _attend(self, chunks, group, size):
        """A step writes all of its keys and values before it reads any."""
        tables = [np.array(sequence.blocks[group]) for sequence, _ in chunks]
        for (sequence, count), table in zip(chunks, tables, strict=True):
            at = np.arange(sequence.computed, sequence.computed + count)
            self.memory[table[at // size], at % size] = sequence.tokens[at]
        return [
            checksum(self.memory[table, :size].ravel()[: sequence.computed + count])
            for (sequence, count), table in zip(chunks, tables, strict=True)
        ]

    def _recur(self, chunks, group, size):
        """A step reads all of its states before it writes any."""
        states = [
            self.memory[it.blocks[group][(it.computed - 1) // size], 0] if it.computed else 0
            for it, _ in chunks
        ]
        offsets, columns = compute_mamba_prefill_checkpoints(
            [sequence.computed + count for sequence, count in chunks],
            [count for _, count in chunks],
            self.cache.hash_block_size,
            size,
            self.alignment,
            self.cache.cache_hit_alignment_tokens,
            self.vllm_config.num_hash_lookahead_tokens,
        )
        sums = []
        for (it, count), state, offset, column in zip(
            chunks, states, offsets, columns, strict=True
        ):
            tokens, table = it.tokens[it.computed : it.computed + count], it.blocks[group]
            if offset:
                self.memory[table[column], 0] = checksum(tokens[:offset], state)
            sums.append(checksum(tokens, state))
            self.memory[table[(it.computed + count - 1) // size], 0] = sums[-1]
        return sums


class IdleWorker(FakeWorker):
    """Reads no cache, so that a benchmark on it measures only the host's work."""

    def _attend(self, chunks, group, size):
        return [0] * len(chunks)

    _recur = _attend
