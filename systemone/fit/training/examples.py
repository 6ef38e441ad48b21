"""The rows of the tables as training examples, checked before any model loads."""

import logging
from collections.abc import Callable, Mapping

import numpy as np
from msgspec import Struct

from systemone.fit.evals.labels import option_names
from systemone.heads.maps import Labels
from systemone.inputs.tables.cells import Row
from systemone.prompts.builder import render
from systemone.protocol.errors import SetupError, SystemOneError, shorten
from systemone.protocol.schema import Question
from systemone.sdk.rows.job import BatchJob

log = logging.getLogger(__name__)

# The fit's memory grows with the square of the rows: 1 GB at this many.
MAX_ROWS = 16_000
MAX_NAMES_SHOWN = 5
NO_LABEL = -1


class Examples(Struct):
    rows: list[Row]
    # Each row's state, as the server will embed it.
    texts: list[str]
    # By question: each row's option index, or NO_LABEL.
    labels: dict[str, Labels]

    def labelled(self, question: str) -> Labels:
        return np.flatnonzero(self.labels[question] != NO_LABEL)

    def take(self, indices: Labels) -> "Examples":
        return Examples(
            [self.rows[index] for index in indices],
            [self.texts[index] for index in indices],
            {id: labels[indices] for id, labels in self.labels.items()},
        )


def read_examples(
    job: BatchJob, labels_of: Callable[[Row], dict[str, int]] | None, *, drop_conflicts: bool
) -> Examples:
    """Without `labels_of`, every row is taken and none has a label yet.

    Rows with the same text become one, since a held-out row must not meet its copy in training.
    """
    rows: dict[str, tuple[Row, str]] = {}
    labels: dict[str, dict[str, tuple[int, Row]]] = {id: {} for id in job.template.questions}
    conflicts: set[tuple[str, str]] = set()
    read = 0
    for row in job.rows():
        own = labels_of(row) if labels_of else {}
        if labels_of and not own and not row.error:
            continue
        try:
            job.body(row)
        except SystemOneError as error:
            log.warning("%s is left out: %s", job.place(row), error)
            continue
        text, read = render(job.state(row)), read + 1
        key = " ".join(text.split()).casefold()
        rows.setdefault(key, (row, text))
        for id, label in own.items():
            first, earlier = labels[id].setdefault(key, (label, row))
            if first != label and not drop_conflicts:
                names = option_names(job.template.questions[id])
                raise SetupError(
                    f"{_both(job, earlier, row)} have the same text, "
                    f"`{shorten(text)}`, but two labels for `{id}`: `{names[first]}` and "
                    f"`{names[label]}`; correct one, or leave all such out with --drop-conflicts"
                )
            if first != label:
                conflicts.add((id, key))
    for id, key in conflicts:
        del labels[id][key]
    if read > len(rows):
        log.info("%d rows repeat another's text; each text counts once", read - len(rows))
    if conflicts:
        log.info("%d labels are left out, since their text also has another", len(conflicts))
    by_row = {
        id: np.array([own.get(key, (NO_LABEL,))[0] for key in rows], np.intp)
        for id, own in labels.items()
        if own or not labels_of
    }
    return _limit(Examples([r for r, _ in rows.values()], [t for _, t in rows.values()], by_row))


def check_classes(
    examples: Examples, questions: Mapping[str, Question], teacher: str | None = None
) -> None:
    """An option that the teacher never chose is only a warning: the rows are already labelled."""
    for id in examples.labels:
        names = option_names(questions[id])
        present = np.unique(examples.labels[id][examples.labelled(id)])
        if len(present) == 1:
            source = f"{teacher} gave every row" if teacher else "every row has"
            raise SetupError(
                f"`{id}`: {source} the label `{shorten(names[present[0]])}`, so there is only one "
                "class; add rows of the other answers"
            )
        missing = [f"`{shorten(names[it])}`" for it in np.setdiff1d(np.arange(len(names)), present)]
        listed = ", ".join(missing[:MAX_NAMES_SHOWN]) + " and more" * (
            len(missing) > MAX_NAMES_SHOWN
        )
        if missing and teacher:
            log.warning(
                "`%s`: %s never chose %s, so the classifier seldom will", id, teacher, listed
            )
        elif missing:
            raise SetupError(
                f"`{id}`: no row has the label {listed}; add rows for every option, "
                "or take the option out of the question"
            )


def _both(job: BatchJob, one: Row, other: Row) -> str:
    if one.file == other.file:
        return f"{job.tables[one.file].path}: rows {one.number} and {other.number}"
    return f"{job.place(one)} and {job.place(other)}"


def _limit(examples: Examples) -> Examples:
    if (count := len(examples.rows)) <= MAX_ROWS:
        return examples
    log.warning("Training takes a random %d of the %d rows, which is its limit", MAX_ROWS, count)
    return examples.take(np.sort(np.random.default_rng(0).permutation(count)[:MAX_ROWS]))
