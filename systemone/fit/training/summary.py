"""What `train` prints about each question."""

from collections.abc import Iterator

from systemone.fit.certificates import describe
from systemone.fit.training.questions import TrainingOutcome
from systemone.protocol.errors import shorten

MAX_OPTIONS_SHOWN = 5
MAX_ROWS_SHOWN = 10
KEPT = {
    "classifier": "the classifier alone, since the model adds no clear gain",
    "cascade": "the cascade",
    "model": "the model alone",
}


def summarise(id: str, outcome: TrainingOutcome, teacher: str | None) -> str:
    report = outcome.report
    accuracy = f"agreement with {teacher}" if teacher else "accuracy"
    lines = [
        f"{id}: {report.rows:,} rows",
        f"Held-out {accuracy} {report.accuracy:.1%}, calibration error (ECE) {report.ece:.3f}, "
        f"log loss {report.log_loss:.3f}",
    ]
    if selection := outcome.selection:
        measured = ", ".join(f"{name} {share:.1%}" for name, share in selection.accuracies.items())
        lines += [
            f"On one half of the rows: {measured}. Kept: {KEPT[selection.kept]}.",
            f"The scores are from the other half, where {report.fallback_share:.0%} of the rows "
            "need the language model.",
        ]
    lines += describe(
        outcome.certificate, outcome.trained.fitted.content.names, outcome.labels, teacher
    )
    if report.coverage is not None:
        lines.append("A state that is unlike the training rows is never accepted.")
    return "\n  ".join([*lines, *_weakest(outcome), *_suspects(outcome)])


def _weakest(outcome: TrainingOutcome) -> Iterator[str]:
    weakest = sorted(outcome.report.recall.items(), key=lambda option: option[1][1])
    shown = [option for option in weakest[:MAX_OPTIONS_SHOWN] if option[1][1] < 1]
    if shown:
        yield "Weakest options:"
    for name, (rows, recall) in shown:
        yield f"  {recall:>4.0%} of {rows:,} rows  {_printable(name)}"


def _suspects(outcome: TrainingOutcome) -> Iterator[str]:
    suspects = outcome.report.suspects
    if suspects:
        shown = f" (the first {MAX_ROWS_SHOWN} of {len(suspects):,})" * (
            len(suspects) > MAX_ROWS_SHOWN
        )
        yield f"Labels that look wrong{shown}:"
    for it in suspects[:MAX_ROWS_SHOWN]:
        file = f"{it.file}, " if it.file else ""
        yield (
            f"  {file}row {it.row}: {_printable(it.label)}, but {_printable(it.predicted)} at "
            f"{it.probability:.2f}: {_printable(it.text)}"
        )


def _printable(text: str) -> str:
    """A row's text must not be able to move the terminal's cursor."""
    return "".join(char if char.isprintable() else " " for char in shorten(text))
