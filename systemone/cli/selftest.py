import tempfile
from pathlib import Path

import click
import msgspec

from systemone.cli.options import MODEL_HELP, engine_options, log_plainly

SHAPES = ["qwen3-4b", "qwen3.5-4b", "small-dense", "small-hybrid"]
COLOURS = {"passed": "green", "warning": "yellow", "failed": "red", "skipped": None}


@click.command()
@click.option("--model", help=MODEL_HELP)
@click.option("--bundle", metavar="DIR", help="Test this bundle instead of a --model.")
@click.option("--dummy-weights", is_flag=True, help="Test random weights instead of a model.")
@click.option(
    "--shape",
    type=click.Choice(SHAPES),
    help="The random model's shape.  [default: qwen3-4b on a GPU, else small-dense]",
)
@click.option(
    "--tokenizer",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A folder with the random model's tokenizer.  [default: SmolLM2's, from the hub]",
)
@engine_options
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    default="selftest.json",
    show_default=True,
    help="The JSON report.",
)
@click.option(
    "--logs", type=click.Path(file_okay=False, path_type=Path), help="Keep the servers' logs here."
)
def selftest(
    model: str | None,
    bundle: str | None,
    dummy_weights: bool,
    shape: str | None,
    tokenizer: Path | None,
    engine: str | None,
    dtype: str | None,
    config: str | None,
    out: Path,
    logs: Path | None,
) -> None:
    """Start the engine, and check its answers, its recovery and its speed.

    Exits with 1 if a check fails. The GPU must be free, so stop any other server first.
    """
    from systemone.config.atomic import write_file
    from systemone.config.loading import load_settings
    from systemone.service.bundles.loading import model_or_bundle, with_bundle
    from systemone.tools.bench.processes import unwind_on_signals
    from systemone.tools.bench.report import check_writable
    from systemone.tools.selftest.checks import CheckResult
    from systemone.tools.selftest.run import random_models, real_model, run

    if dummy_weights and (model or bundle):
        raise click.UsageError(
            "--dummy-weights replaces --model and --bundle; give --shape instead"
        )
    if (shape or tokenizer) and not dummy_weights:
        raise click.UsageError("--shape and --tokenizer need --dummy-weights")

    def show(name: str, outcome: CheckResult) -> None:
        status = click.style(f"{outcome.status:<8}", COLOURS[outcome.status])
        click.echo(f"{status} {name:<20} {outcome.summary}")

    log_plainly()
    check_writable(out)
    flags = model_or_bundle([model] if model else [], bundle)
    settings = load_settings(config, flags | {"backend.engine": engine, "backend.dtype": dtype})
    with unwind_on_signals(), tempfile.TemporaryDirectory(prefix="systemone-selftest-") as name:
        scratch = Path(name)
        if dummy_weights:
            subjects = random_models(settings, shape, tokenizer, scratch)
        else:
            subjects = real_model(with_bundle(settings))
        report = run(subjects, scratch, logs or scratch, show)
    write_file(out, msgspec.json.format(msgspec.json.encode(report)) + b"\n")
    click.echo(f"{'Passed' if report.passed else 'Failed'}. The report is in {out}.")
    if not report.passed:
        raise SystemExit(1)
