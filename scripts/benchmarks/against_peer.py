"""Start systemone and its peers on the same model, and measure them side by side."""

import itertools
import json
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import click
import yaml
from bench_launches import FLIDE, OURS, VLLM, flide, ours, vllm

from systemone.cli.bench import bench
from systemone.config.settings import Settings
from systemone.config.yaml_files import read_yaml
from systemone.engines.machine import measure_rates, nvidia_gpus
from systemone.protocol.errors import SetupError
from systemone.tools.bench.load import ClosedLoop
from systemone.tools.bench.models import (
    BYTES_PER_WEIGHT,
    MODEL_SHAPES,
    Floor,
    Rates,
    is_hybrid,
    write_model,
)
from systemone.tools.bench.processes import HOST, running, unwind_on_signals
from systemone.tools.bench.report import BenchReport, Outputs, align, figure
from systemone.tools.bench.run import Result
from systemone.tools.bench.workloads import SHAPES, named_shapes, synthetic

TEXT_WORKLOADS = [name for name, shape in SHAPES.items() if shape.kind == "text"]
CONCURRENCY = {"gpu": [1, 4, 16, 64], "cpu": [1, 4]}

# The servers share the machine, so each cache has a fixed size and none claims all memory.
ENGINE_ARGS: dict[str, dict[str, Any]] = {
    "gpu": {"kv_cache_memory_bytes": 5 << 30, "gpu_memory_utilization": 0.15},
    "cpu": {
        "kv_cache_memory_bytes": 512 << 20,
        "gpu_memory_utilization": 0.1,
        "enforce_eager": True,
        "block_size": 32,
    },
}
DTYPES = {"gpu": "bfloat16", "cpu": "float32"}
DEFAULT_SHAPES = {"gpu": "qwen3-4b", "cpu": "one-layer"}
FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


@click.command(context_settings={"ignore_unknown_options": True, "show_default": True})
@click.option("--device", type=click.Choice(list(DTYPES)), help="[default: gpu if there is one]")
@click.option("--model", type=FOLDER, help="A model's folder; without weights it gets random ones.")
@click.option(
    "--shape",
    type=click.Choice(list(MODEL_SHAPES)),
    help="Random weights in this shape.  [default: qwen3-4b on a GPU, one-layer on a CPU]",
)
@click.option("--tokenizer", type=FOLDER, help="The random model's tokenizer, on an offline host.")
@click.option(
    "--dtype",
    type=click.Choice(list(BYTES_PER_WEIGHT)),
    help="[default: bfloat16 on a GPU, float32 on a CPU]",
)
@click.option("--context", type=click.IntRange(min=1), default=16_384, help="In tokens.")
@click.option(
    "--engine-arg",
    "overrides",
    multiple=True,
    metavar="NAME=VALUE",
    help="A vLLM engine argument for systemone and vLLM, with a YAML value.",
)
@click.option("--config", type=click.Path(path_type=Path), help="Settings for systemone.")
@click.option(
    "--peer",
    "peers",
    multiple=True,
    default=[VLLM],
    type=click.Choice([VLLM, FLIDE]),
    help="A server to compare with. Repeat it for both.",
)
@click.option("--flide-python", default=sys.executable, show_default=False, help="Flide's Python.")
@click.option("--only", type=click.Choice([OURS, VLLM, FLIDE]), help="Start just this server.")
@click.option("--floor/--no-floor", default=None, help="Report the floor.  [default: on a GPU]")
@click.option("--logs", type=click.Path(file_okay=False, path_type=Path), help="Keep logs here.")
@click.option("--start-timeout", type=click.IntRange(min=1), default=900, help="In seconds.")
@click.argument("bench_flags", nargs=-1, type=click.UNPROCESSED)
def against_peer(
    device: str | None,
    model: Path | None,
    shape: str | None,
    tokenizer: Path | None,
    dtype: str | None,
    context: int,
    overrides: tuple[str, ...],
    config: Path | None,
    peers: tuple[str, ...],
    flide_python: str,
    only: str | None,
    floor: bool | None,
    logs: Path | None,
    start_timeout: int,
    bench_flags: tuple[str, ...],
) -> None:
    """Start systemone and its peers, measure them, and stop them.

    Any other flag goes to `systemone bench`.
    """
    settings = read_yaml(config, Settings) if config else {}
    device = device or ("gpu" if nvidia_gpus() else "cpu")
    if model and shape:
        raise SetupError("Give --model or --shape, not both.")
    shape = shape or DEFAULT_SHAPES[device]
    names = [only] if only else [OURS, *dict.fromkeys(peers)]
    if FLIDE in names and not (has_weights(model) if model else is_hybrid(shape)):
        raise SetupError("Flide needs a hybrid model with weights. Try --shape qwen3.5-4b.")
    # vLLM's CPU build runs a hybrid model in bfloat16 only.
    dtype = dtype or ("bfloat16" if is_hybrid(shape) else DTYPES[device])
    flags, given = complete_flags(bench_flags, device)

    with tempfile.TemporaryDirectory(prefix="systemone-bench-") as scratch_name:
        scratch = Path(scratch_name)
        model = model or write_model(shape, tokenizer, scratch, weights=FLIDE in names)
        wants_floor = device == "gpu" if floor is None else floor
        try:
            model_floor = Floor(model, dtype) if wants_floor else None
        except SetupError as error:
            raise SetupError(f"{error}; pass --no-floor") from error
        engine_args = ENGINE_ARGS[device] | {"max_model_len": context}
        if not has_weights(model):
            engine_args["load_format"] = "dummy"
        if device == "gpu" and is_hybrid(shape):
            # vLLM wants a block of the cache for each sequence, and a hybrid's blocks are large.
            engine_args |= {"max_num_seqs": 256, "kv_cache_memory_bytes": 12 << 30}
        engine_args |= dict(map(parse_override, overrides))
        known = {
            OURS: ours(model, dtype, engine_args, settings, scratch),
            VLLM: vllm(model, dtype, engine_args, device),
            FLIDE: flide(model, dtype, context, device, flide_python),
        }
        launches = [known[name] for name in names]
        note = {"model": model.name, "dtype": dtype, "engine_args": engine_args, "config": settings}
        flags += ["--note", json.dumps(note | {"note": given["note"]})]
        with running(launches, logs or scratch, start_timeout):
            urls = [f"--url={launch.name}={launch.url}" for launch in launches]
            report = bench.main([*urls, *flags], standalone_mode=False)

    floors = find_floors(model_floor, given, device, dtype) if model_floor else {}
    click.echo("\n".join(["", "systemone against its peers", *comparison(report, floors)]))


def complete_flags(given: Sequence[str], device: str) -> tuple[list[str], dict[str, Any]]:
    """The flags for `systemone bench` with this script's defaults, and their values.

    Parsing them here finds a mistyped one before the minutes of loading.
    """

    def parse(flags: Sequence[str]) -> dict[str, Any]:
        with bench.make_context("systemone bench", ["--url", HOST, *flags]) as context:
            return context.params

    flags, values = list(given), parse(given)
    Outputs(values["json_path"], values["plot"], inputs=values["files"])
    if not values["names"] and not values["files"]:
        flags += ["--workload", ",".join(TEXT_WORKLOADS)]
    if not values["concurrency"] and not values["rates"]:
        levels = [level for level in CONCURRENCY[device] if level <= (values["count"] or level)]
        flags += ["--concurrency", ",".join(map(str, levels))]
    return flags, parse(flags)


def find_floors(floor: Floor, flags: dict[str, Any], device: str, dtype: str) -> dict[str, float]:
    rates = Rates(*measure_rates("cuda" if device == "gpu" else "cpu", dtype))
    click.echo(f"\nThe floor rests on {rates}, as measured just now.")
    shapes = named_shapes(
        flags["names"], flags["state_tokens"], flags["questions"], flags["options"]
    )
    return {
        label: floor.milliseconds(next(synthetic(label, shape).requests).body, rates)
        for label, shape in shapes.items()
        if shape.kind == "text"
    }


def comparison(report: BenchReport, floors: Mapping[str, float]) -> Iterator[str]:
    """`floors` has milliseconds by workload."""
    rows = []
    peers = [server.name for server in report.servers if server.name != OURS] or ["-"]
    for (workload, results), name in itertools.product(report.by_workload().items(), peers):
        ours, peer = (_p50_alone(results, server) for server in (OURS, name))
        our_peak, peer_peak = (_peak(results, server) for server in (OURS, name))
        row = {
            "workload": workload,
            "peer": name,
            "p50 ms": figure(ours),
            "peer's": figure(peer),
            "lower by": _ratio(peer, ours),
            "peak req/s": figure(our_peak),
            "peer's peak": figure(peer_peak),
            "higher by": _ratio(our_peak, peer_peak),
        }
        if floors:
            floor = floors.get(workload)
            row |= {"floor ms": figure(floor), "p50 / floor": _ratio(ours, floor)}
        rows.append(row)
    return align(rows)


def _p50_alone(results: Sequence[Result], server: str) -> float | None:
    for result in results:
        if result.server == server and result.load == ClosedLoop(1) and result.latency_ms:
            return result.latency_ms.p50
    return None


def _peak(results: Sequence[Result], server: str) -> float | None:
    # An open loop's throughput is only the rate that it was set to.
    closed = [one for one in results if one.server == server and isinstance(one.load, ClosedLoop)]
    return max((one.requests_per_second for one in closed if one.answered), default=None)


def _ratio(above: float | None, below: float | None) -> str:
    return f"{above / below:.2f}x" if above and below else "-"


def has_weights(folder: Path) -> bool:
    return any(file.suffix in (".safetensors", ".bin", ".pt") for file in folder.iterdir())


def parse_override(argument: str) -> tuple[str, Any]:
    name, _, value = argument.partition("=")
    if not value:
        raise SetupError(f"--engine-arg {argument} has no value. Write it like max_num_seqs=64.")
    return name.replace("-", "_"), yaml.safe_load(value)


if __name__ == "__main__":
    try:
        with unwind_on_signals():
            against_peer(prog_name="scripts/bench")
    except (SetupError, yaml.YAMLError) as error:
        sys.exit(f"Error: {error}")
