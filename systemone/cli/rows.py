"""What `batch`, `eval` and `calibrate` share: the input table, questions and backend."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from systemone.cli.options import Command, backend_options, log_plainly
from systemone.protocol.errors import SetupError

if TYPE_CHECKING:
    from systemone.batch.job import BatchJob
    from systemone.batch.runner import BatchRunner

T = TypeVar("T")

# The run finished and its files are written, but a row failed or a metric gate was not met.
EXIT_CHECK_FAILED = 3
INPUT = click.Path(exists=True, dir_okay=False, path_type=Path)
OUTPUT = click.Path(dir_okay=False, writable=True, path_type=Path)

label_option = click.option(
    "--label",
    "labels",
    metavar="ID=COLUMN",
    multiple=True,
    help="The column with the right answers for ID.  [default: the column named ID]",
)


def row_options(*, fields: bool) -> Callable[[Command], Command]:
    """The values go to `TableOptions`."""
    options = [
        click.argument("file", type=INPUT),
        click.option(
            "--questions",
            type=INPUT,
            required=not fields,
            help="JSON: a request's `questions` object.",
        ),
        click.option(
            "--state",
            metavar="COLUMN",
            multiple=True,
            help="Repeat it for a JSON state of several columns.  [default: state]",
        ),
        click.option("--image", metavar="COLUMN", multiple=True, help="A column of image paths."),
        click.option("--encoding", default="utf-8", help="Of a text FILE.  [default: utf-8]"),
        click.option(
            "--concurrency",
            type=click.IntRange(1, 4096),
            metavar="N",
            help="Rows in flight.  [default: as many as are answered promptly]",
        ),
        backend_options,
    ]
    if fields:
        options[2:2] = [
            click.option("--fields", type=INPUT, help="JSON: a request's `fields`, to extract."),
            click.option(
                "--reference-date",
                type=click.DateTime(["%Y-%m-%d"]),
                metavar="YYYY-MM-DD",
                help="What --fields counts relative dates from.  [default: today]",
            ),
        ]

    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


class TableOptions:
    def __init__(
        self,
        file: Path,
        questions: Path | None,
        state: tuple[str, ...],
        image: tuple[str, ...],
        encoding: str,
        concurrency: int | None,
        fields: Path | None = None,
        reference_date: Any = None,
        calibration: tuple[str, ...] = (),
        **where: Any,
    ) -> None:
        from systemone.batch.job import RequestTemplate

        log_plainly()
        path = questions or fields
        if path is None or (questions and fields):
            raise click.UsageError("Give either --questions or --fields.")
        if questions and reference_date:
            raise click.UsageError("--reference-date is for --fields.")
        if fields and calibration:
            raise click.UsageError("--calibration is for --questions.")
        key = "questions" if questions else "fields"
        self.template = RequestTemplate(path, key, reference_date and reference_date.date())
        self._table = file, state, image, encoding
        self._inputs = [file, path, *map(Path, calibration), Path(where["config"] or file)]
        self._calibration, self._concurrency, self._where = calibration, concurrency, where

    def check_outputs(self, *outputs: Path | None, reading: Path | None = None) -> None:
        """Before any work is done: each can be written, and is no other file of this run."""
        taken = [*self._inputs, *filter(None, [reading])]
        for output in filter(None, outputs):
            if same := next((other for other in taken if _same(output, other)), None):
                raise SetupError(f"{output}: would overwrite {same}; choose another name")
            if not output.exists() and not os.access(output.parent, os.W_OK | os.X_OK):
                raise SetupError(f"{output}: its folder does not exist, or cannot be written")
            taken.append(output)

    def job(self, other_columns: Collection[str] = ()) -> "BatchJob":
        from systemone.batch.job import BatchJob

        file, state, image, encoding = self._table
        return BatchJob(file, self.template, state, image, encoding, other_columns)

    def run(
        self, job: "BatchJob", work: Callable[["BatchRunner"], Awaitable[T]], *, raw: bool = False
    ) -> T:
        """`raw` asks for the model's answers before any temperature or calibration."""
        from systemone.batch.runner import BatchRunner
        from systemone.evals.runners import CalibratedRunner, RawRunner, read_calibrations
        from systemone.sdk.backends import connect

        calibrations = read_calibrations(self._calibration, self.template)
        remote = self._where["url"] is not None

        async def main() -> T:
            backend = connect(**self._where, calibration=() if remote else self._calibration)
            try:
                if remote and calibrations:
                    return await work(
                        CalibratedRunner(backend, job, self._concurrency, calibrations)
                    )
                return await work(
                    (RawRunner if raw else BatchRunner)(backend, job, self._concurrency)
                )
            finally:
                await backend.close()

        with writing():
            return asyncio.run(main())


@contextmanager
def writing() -> Iterator[None]:
    """A full disk is no reason for a traceback."""
    try:
        yield
    except OSError as error:
        raise SetupError(str(error)) from error


def _same(one: Path, other: Path) -> bool:
    if one.exists() and other.exists():
        return one.samefile(other)
    return one.resolve() == other.resolve()
