"""`systemone bench`: load System One servers side by side."""

import math
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from systemone.protocol.errors import SetupError
from systemone.tools.bench.content import PREFIX_WORDS
from systemone.tools.bench.workloads import SHAPES, named_shapes, recorded, synthetic

if TYPE_CHECKING:
    from systemone.tools.bench.report import BenchReport

_DEFAULT_WORKLOAD = "ticket"
_DEFAULT_CONCURRENCY = (1, 4, 16, 64)


class _FiniteRange(click.FloatRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if not math.isfinite(number):
            self.fail(f"{value} is not a finite number.", param, ctx)
        return number


_COUNT = click.IntRange(min=1)
_SIZE = click.IntRange(1, 1_000)
_POSITIVE = _FiniteRange(0, 100_000, min_open=True)
_OUTPUT_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)


def _list_option(*names: str, item: Any, metavar: str, help: str) -> Callable[[Any], Any]:
    """An option that may be repeated and takes commas. Its value is the distinct items."""

    def split(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> list[Any]:
        words = [word.strip() for value in values for word in value.split(",")]
        return list(dict.fromkeys(item.convert(word, param, ctx) for word in words))

    return click.option(*names, multiple=True, callback=split, metavar=f"{metavar},...", help=help)


@click.command()
@click.option(
    "--url",
    "urls",
    multiple=True,
    required=True,
    metavar="[NAME=]URL",
    help="A server to load. Repeat it to compare servers; ratios are against the first.",
)
@click.option(
    "--key",
    "keys",
    multiple=True,
    envvar="SYSTEMONE_API_KEY",
    help="One API key for all servers, or one for each --url.  [default: $SYSTEMONE_API_KEY]",
)
@click.option("--model", help="The model to ask for.  [default: each server's own]")
@_list_option(
    "--workload",
    "names",
    item=click.Choice(list(SHAPES)),
    metavar="NAME",
    help=f"Any of {', '.join(SHAPES)}.  [default: {_DEFAULT_WORKLOAD}]",
)
@click.option(
    "--requests",
    "files",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Your own requests as a workload: JSON Lines, one request body a line.",
)
@_list_option(
    "--state-tokens",
    item=click.IntRange(PREFIX_WORDS, 1_000_000),
    metavar="N",
    help="Change the named workloads' state length.",
)
@_list_option("--questions", item=_SIZE, metavar="N", help="Change their questions or fields.")
@_list_option("--options", item=_SIZE, metavar="N", help="Change their options per choice.")
@click.option("--repeat-states", is_flag=True, help="Repeat states, to measure cache hits.")
@_list_option(
    "--concurrency",
    item=click.IntRange(1, 4_096),
    metavar="N",
    help="Closed loop: requests in flight.  "
    f"[default: {','.join(map(str, _DEFAULT_CONCURRENCY))} unless --rate is given]",
)
@_list_option("--rate", "rates", item=_POSITIVE, metavar="N", help="Open loop: requests a second.")
@click.option("--seconds", type=_POSITIVE, default=3, show_default=True, help="A round's length.")
@click.option("--count", type=_COUNT, help="Requests in a round, instead of --seconds.")
@click.option("--repeats", type=_COUNT, default=3, show_default=True, help="Rounds for each row.")
@click.option(
    "--warmup",
    type=_FiniteRange(min=0),
    default=1,
    show_default=True,
    help="Seconds of uncounted load before each row.",
)
@click.option(
    "--timeout", type=_POSITIVE, default=60, show_default=True, help="Seconds a request may take."
)
@click.option(
    "--json", "json_path", type=_OUTPUT_FILE, help="Write results, hardware and versions."
)
@click.option("--plot", type=_OUTPUT_FILE, help="Draw latency against throughput: PNG, SVG or PDF.")
@click.option("--note", help="Text to keep in the JSON, such as the servers' settings.")
def bench(
    urls: tuple[str, ...],
    keys: tuple[str, ...],
    model: str | None,
    names: list[str],
    files: tuple[Path, ...],
    state_tokens: list[int],
    questions: list[int],
    options: list[int],
    repeat_states: bool,
    concurrency: list[int],
    rates: list[float],
    seconds: float,
    count: int | None,
    repeats: int,
    warmup: float,
    timeout: float,
    json_path: Path | None,
    plot: Path | None,
    note: str | None,
) -> "BenchReport":
    """Measure the latency and throughput of System One servers."""
    from systemone.engines.machine import describe_machine
    from systemone.tools.bench.load import ClosedLoop, Length, OpenLoop
    from systemone.tools.bench.report import BenchReport, Outputs, as_text
    from systemone.tools.bench.run import Plan, measure
    from systemone.tools.bench.servers import parse_servers, probe

    if files and not names and (state_tokens or questions or options):
        raise SetupError("Only named workloads can be resized, not --requests. Add a --workload.")
    if count and count < max(concurrency or [1]):
        raise SetupError(
            f"{count} requests cannot keep {max(concurrency)} in flight. Raise --count."
        )
    outputs = Outputs(json_path, plot, inputs=files)
    servers = parse_servers(urls, keys)
    names = names or ([] if files else [_DEFAULT_WORKLOAD])
    shapes = named_shapes(names, state_tokens, questions, options)
    workloads = [synthetic(*labelled, model, repeat_states) for labelled in shapes.items()]
    workloads += [recorded(path, model, repeat_states) for path in dict.fromkeys(files)]
    if not concurrency and not rates:
        concurrency = [level for level in _DEFAULT_CONCURRENCY if level <= (count or level)]
    plan = Plan(
        loads=[*map(ClosedLoop, sorted(concurrency)), *map(OpenLoop, sorted(rates))],
        round_length=Length(seconds, count),
        repeats=repeats,
        warmup_seconds=warmup,
        timeout_seconds=timeout,
    )
    report = BenchReport(
        started=datetime.now(UTC),
        note=note,
        machine=describe_machine(),
        servers=[probe(server) for server in servers],
        plan=plan,
        warnings=[f"{each.label}: {each.caveat}" for each in workloads if each.caveat],
    )
    try:
        for result in measure(servers, workloads, plan):
            report.results.append(result)
    except KeyboardInterrupt:
        report.warnings.append("the run was interrupted, so some rows are missing")
        raise
    finally:
        if report.results:
            click.echo(as_text(report))
            outputs.write(report)
    if not any(result.answered for result in report.results):
        raise SetupError("No request was answered. The errors below the tables say why.")
    return report
