"""What the commands that answer rows share: the input tables, questions and backend."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import click

from systemone.cli.options import Command, backend_options, log_plainly
from systemone.config.atomic import check_writable, is_stream
from systemone.config.versioned import fingerprint
from systemone.protocol.errors import SetupError

if TYPE_CHECKING:
    from systemone.config.settings import Settings
    from systemone.fit.evals.dataset import LabelledDataset
    from systemone.fit.evals.predictions import EvalRun
    from systemone.inputs.pdf import Pdf
    from systemone.sdk.rows.job import BatchJob, RequestTemplate
    from systemone.sdk.rows.journal import Journal
    from systemone.sdk.rows.runner import BatchRunner

T = TypeVar("T")
FileCount = Literal["one", "several", "optional"]

# The run finished and its files are written, but a row failed or a metric gate was not met.
EXIT_CHECK_FAILED = 3
INPUT = click.Path(exists=True, dir_okay=False, path_type=Path)
# Spark writes a Parquet table as a folder.
TABLE = click.Path(exists=True, path_type=Path)
OUTPUT = click.Path(dir_okay=False, writable=True, path_type=Path)


def label_option(command: Command) -> Command:
    """`--label` and `--tags`, whose values go to `TableOptions.dataset`."""
    label = click.option(
        "--label",
        "labels",
        metavar="ID=COLUMN",
        multiple=True,
        help="The column with the right answers for ID.  [default: the column named ID]",
    )
    tags = click.option(
        "--tags",
        metavar="COLUMN",
        help="A column that lists the ids of the nouls that are true, as in `pin; new`.",
    )
    return label(tags(command))


def row_options(
    *, fields: bool, files: FileCount = "several", by_row: bool = False
) -> Callable[[Command], Command]:
    """`table_options`, and the one model or server that is asked."""
    table = table_options(fields=fields, files=files, needs_questions=False, by_row=by_row)
    concurrency = click.option(
        "--concurrency",
        type=click.IntRange(1, 4096),
        metavar="N",
        help="Rows in flight at once.  [default: grows while latency is under 2 s]",
    )
    return lambda command: table(concurrency(backend_options(command)))


def table_options(
    *,
    fields: bool,
    files: FileCount = "several",
    needs_questions: bool = True,
    by_row: bool = False,
) -> Callable[[Command], Command]:
    """The values go to `TableOptions`. `by_row` is whether a row may have its own questions."""
    options = [
        click.argument(
            "file", type=TABLE, nargs=1 if files == "one" else -1, required=files != "optional"
        ),
        click.option(
            "--questions",
            type=INPUT,
            required=needs_questions and not by_row,
            help="JSON or YAML: a request's `questions` object."
            + " {COLUMN} stands for a row's cell.  "
            "[default: the rows' own, or the classifier's]" * by_row,
        ),
        click.option(
            "--state",
            metavar="COLUMN",
            multiple=True,
            help="Repeat it for a JSON state of several columns.  [default: state]",
        ),
        click.option("--image", metavar="COLUMN", multiple=True, help="A column of image paths."),
        click.option(
            "--encoding", default="utf-8", help="The encoding of a text FILE.  [default: utf-8]"
        ),
    ]
    if fields:
        options[2:2] = [
            click.option("--fields", type=INPUT, help="A request's `fields` to extract, likewise."),
            click.option(
                "--reference-date",
                type=click.DateTime(["%Y-%m-%d"]),
                metavar="YYYY-MM-DD",
                help="What --fields counts relative dates from.  [default: today]",
            ),
            click.option(
                "--locale", metavar="TAG", help="How --fields reads numbers and dates, as in de."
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
        file: Sequence[Path],
        questions: Path | None,
        state: tuple[str, ...],
        image: tuple[str, ...],
        encoding: str,
        concurrency: int | None,
        fields: Path | None = None,
        reference_date: Any = None,
        locale: str | None = None,
        calibration: tuple[str, ...] = (),
        tags: str | None = None,
        template: "RequestTemplate | None" = None,
        raw_runner: "type[BatchRunner] | None" = None,
        by_row: bool = False,
        **where: Any,
    ) -> None:
        """`template` and `raw_runner` are for rows that are not asked as --questions."""
        from systemone.sdk.rows.job import RequestTemplate
        from systemone.sdk.rows.row_questions import read_questions

        log_plainly()
        path = template.path if template else questions or fields
        if (path is None and not by_row) or (questions and fields):
            raise click.UsageError("Give either --questions or --fields.")
        if reference_date and not fields:
            raise click.UsageError("--reference-date is for --fields.")
        if locale and not fields:
            raise click.UsageError("--locale is for --fields.")
        if fields and where.get("classifier"):
            raise click.UsageError("--classifier is for --questions.")
        if template is None and by_row and not fields:
            template = read_questions(questions, file, state, encoding, lambda: _trained(where))
        elif template is None:
            assert path is not None
            date = reference_date and reference_date.date()
            template = RequestTemplate(path, "fields" if fields else "questions", date, locale)
        if template.varies and calibration and where["url"]:
            raise click.UsageError("With a question in each row, give the server the calibration.")
        self.template, path = template, template.path
        self._tags, self._raw_runner = tags, raw_runner
        self._table = file, state, image, encoding
        self._inputs = [*file, path, *map(Path, calibration), Path(where["config"] or file[0])]
        self._inputs += map(Path, where.get("classifier", ()))
        self._calibration, self._concurrency, self._where = calibration, concurrency, where

    @property
    def settings(self) -> "Settings":
        from systemone.config.loading import load_settings
        from systemone.service.bundles.loading import with_bundle

        return with_bundle(load_settings(self._where["config"]))

    def check_outputs(self, *outputs: Path | None, reading: Path | None = None) -> None:
        """Checks before any work that each output is writable and is no other file of this run."""
        taken = [*self._inputs, *filter(None, [reading])]
        for output in filter(None, outputs):
            if same := next((other for other in taken if _same(output, other)), None):
                raise SetupError(f"{output}: would overwrite {same}; choose another name")
            if folder := next(
                (it for it in taken if it.resolve() in output.resolve().parents), None
            ):
                raise SetupError(f"{output}: would become part of {folder}; choose another folder")
            check_writable(output)
            taken.append(output)

    def job(self, other_columns: Collection[str] = (), pdfs: "Pdf | None" = None) -> "BatchJob":
        from systemone.sdk.rows.job import BatchJob

        files, state, image, encoding = self._table
        return BatchJob(files, self.template, state, image, encoding, other_columns, pdfs)

    def dataset(self, labels: Sequence[str]) -> "LabelledDataset":
        """The tables with their labels. `labels` has the values of `--label`."""
        from systemone.fit.evals.dataset import LabelledDataset, label_columns

        columns = label_columns(self.template, labels, self._tags)
        return LabelledDataset(self.job(columns.values()), columns, self._tags)

    def run(
        self,
        job: "BatchJob",
        work: Callable[["BatchRunner"], Awaitable[T]],
        *,
        raw: bool = False,
    ) -> T:
        """`raw` asks for the model's answers before any temperature or calibration."""
        from systemone.fit.evals.runners import CalibratedRunner, RawRunner, read_calibrations
        from systemone.sdk.backends import connect
        from systemone.sdk.rows.runner import BatchRunner

        calibrations = read_calibrations(self._calibration, self.template)
        remote = self._where["url"] is not None
        where = {**self._where, "calibration": () if remote else self._calibration}
        runner = (self._raw_runner or RawRunner) if raw else BatchRunner
        if raw:
            where["classifier"] = None
        else:
            where["only_questions"], where["with_images"] = job.fixed_questions, job.has_images

        async def main() -> T:
            backend = connect(**where)
            try:
                if remote and calibrations:
                    return await work(
                        CalibratedRunner(
                            backend, job, self._concurrency, calibrations, self.settings
                        )
                    )
                return await work(runner(backend, job, self._concurrency))
            finally:
                await backend.close()

        return asyncio.run(main())

    @contextmanager
    def predictions(
        self,
        dataset: "LabelledDataset",
        out: Path | None,
        *,
        raw: bool = False,
        reverse: bool = False,
    ) -> Iterator["EvalRun"]:
        """Answers the labelled rows. They stay in resume journals until the block has ended."""
        from systemone.fit.evals.predictions import mark_changes, predict
        from systemone.fit.evals.runners import ReversedRunner

        job, digest = dataset.job, fingerprint(dataset.digest, raw)

        async def work(runner: "BatchRunner") -> "EvalRun":
            run = await predict(dataset, journal, runner)
            if reverse and run.examples.keys() - run.calibrated:
                beside = Path(f"{out}.reversed") if out and not is_stream(out) else None
                second = self.journal(job, fingerprint(digest, "reversed"), beside)
                runner = ReversedRunner(runner.backend, job, self._concurrency, run.calibrated)
                mark_changes(run, await predict(dataset, journals.enter_context(second), runner))
            return run

        with self.journal(job, digest, out) as journal, ExitStack() as journals:
            if (run := self.run(job, work, raw=raw)).examples:
                yield run
                return
        # Only now, since a journal would be kept for an error, and there is nothing to resume.
        raise SetupError(
            f"{job.name}: the classifier was trained on all {len(run.latency_ms):,} of these rows, "
            "and would get them right from memory; evaluate it on rows that it has not seen"
        )

    def journal(self, job: "BatchJob", digest: str, out: Path | None = None) -> "Journal":
        """Beside `out`, or else in the temporary folder. `digest` identifies the work."""
        from systemone.sdk.rows.journal import Journal, path_beside, temporary_path

        if out and not is_stream(out):
            path = path_beside(out)
        else:
            files = [str(file.absolute()) for file in self._inputs]
            path = temporary_path(fingerprint(files, job.sha256, digest, self._where))
        return Journal(path, job, digest)


def _trained(where: dict[str, Any]) -> "RequestTemplate | None":
    """The questions of `--classifier`, or of the server's classifier that `--model` names."""
    from systemone.heads.classifier_file import read_classifier
    from systemone.inputs.tables.cells import encode
    from systemone.sdk.blocking import SystemOne
    from systemone.sdk.rows.job import RequestTemplate

    names = where.get("classifier", ())
    trained = [read_classifier(it)[0].questions for it in names]
    if where.get("url") and where["model"]:
        names = [where["model"]]
        with SystemOne(url=where["url"], api_key=where["api_key"]) as server:
            cards = server.models()
        trained = [it.questions or {} for it in cards if it.name.lower() == names[0].lower()]
    if questions := {id: question for own in trained for id, question in own.items()}:
        return RequestTemplate(Path(names[0]), "questions", specs=encode(questions))
    return None


def _same(one: Path, other: Path) -> bool:
    if one.exists() and other.exists():
        return one.samefile(other)
    return one.resolve() == other.resolve()
