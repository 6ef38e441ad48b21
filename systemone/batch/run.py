"""Answers every row of a table into another file.

Each result goes to the journal first. The output is written from the input and the journal, so
after a kill it is simply written again, in any format, and only the rows that are left are asked.
"""

import logging
from collections.abc import Callable
from contextlib import ExitStack, aclosing
from itertools import islice
from pathlib import Path

from systemone.batch.columns import added_columns
from systemone.batch.journal import Journal, Record
from systemone.batch.runner import BatchRunner
from systemone.tables.cells import Row, deduplicate_names, format_of
from systemone.tables.writing import check_capacity, open_writer

log = logging.getLogger(__name__)


async def run_batch(
    runner: BatchRunner, out: Path, *, probabilities: bool = False, diagnostics: bool = False
) -> int:
    """Returns how many rows failed."""
    job, table = runner.job, runner.job.table
    check_capacity(out, table)
    journal, finished = Journal(out, job), False

    def begin_output() -> Callable[[Row, Record], None]:
        added = [
            *added_columns(
                job.template,
                journal.first_answered,
                nested=format_of(out) == "jsonl",
                probabilities=probabilities,
                diagnostics=diagnostics,
            )
        ]
        names = deduplicate_names([*table.columns, *(column.name for column in added)])
        kinds = [*(table.types.get(name, str) for name in table.columns), *(c.kind for c in added)]
        write = output.enter_context(open_writer(out, dict(zip(names, kinds, strict=True))))

        def add(row: Row, record: Record) -> None:
            write([*row.cells, *(column.read(record) for column in added)])

        for record, row in zip(journal.records(), table.rows(), strict=False):
            add(row, record)
        return add

    try:
        with ExitStack() as output:
            add = None
            if journal.rows:
                log.info("Resuming after %s of %s rows", f"{journal.rows:,}", f"{table.count:,}")
            if journal.rows < table.count:
                left = islice(table.rows(), journal.rows, None)
                async with aclosing(runner.run(left, table.count, journal.rows)) as results:
                    async for result in results:
                        journal.add(record := Record.of(result))
                        if add:
                            add(result.row, record)
                        # The first answer shows that the model is the same, and the columns. It
                        # is asked alone, so no request waits while a long output is written again.
                        elif result.reply is not None:
                            add = begin_output()
            if add is None:
                begin_output()
        finished = True
    finally:
        journal.close(finished=finished)
    return journal.failed
