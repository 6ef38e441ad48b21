"""Answers every row of a table into another file.

Results go to the journal as they arrive. When every row has one, the output is written from the
input and the journal, and replaces any earlier output in one step.
"""

from pathlib import Path

from systemone.inputs.tables.cells import format_of
from systemone.inputs.tables.writing import check_capacity, open_copy
from systemone.sdk.rows.journal import Journal, path_beside
from systemone.sdk.rows.runner import BatchRunner
from systemone.tools.batch.columns import Column, added_columns, widen_inexact


async def run_batch(
    runner: BatchRunner, out: Path, *, probabilities: bool = False, diagnostics: bool = False
) -> int:
    """Returns how many rows failed."""
    job, table = runner.job, runner.job.tables[0]

    def columns_for(thresholds: set[str], fitted: set[str]) -> list[Column]:
        nested = format_of(out) == "jsonl"
        flags = {"probabilities": probabilities, "diagnostics": diagnostics, "pages": job.has_pdfs}
        return [*added_columns(job.template, thresholds, fitted, nested=nested, **flags)]

    check_capacity(out, table, len(columns_for(set(), set())))
    with Journal(path_beside(out), job) as journal:
        await journal.complete(runner, table.rows(), table.count)
        added = columns_for(journal.with_accept, journal.with_accept | journal.with_reason)
        if format_of(out) == "parquet" and job.template.fields:
            widen_inexact(added, (record for _, record in journal.join(table.rows())))
        with open_copy(out, table, [(column.name, column.kind) for column in added]) as write:
            for row, record in journal.join(table.rows()):
                write(row, [column.read(record) for column in added])
    return journal.failed
