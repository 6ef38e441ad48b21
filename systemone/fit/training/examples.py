"""The rows of the tables as training examples, checked before any model loads."""

import logging
from collections import Counter, defaultdict
from collections.abc import Mapping

import numpy as np
from msgspec import Struct, structs

from systemone.fit.certificates import check_option_rows, check_rows, listed
from systemone.fit.embeddings import Embedder, RowState
from systemone.fit.evals.dataset import LabelledDataset, first_errors
from systemone.fit.evals.labels import option_names
from systemone.fit.schema import infer_schema, repeats_by_chance
from systemone.fit.scope import NO_LABEL
from systemone.heads.certification import NO_OPTION, Goals
from systemone.heads.maps import Labels
from systemone.heads.states import Reading, StateSchema
from systemone.protocol.errors import SetupError, SystemOneError, shorten
from systemone.protocol.schema import Question
from systemone.sdk.rows.job import BatchJob

log = logging.getLogger(__name__)

# Up to this share of the texts may have two labels without stopping the run.
TOLERATED_CONFLICTS = 0.001


class Examples(Struct):
    schema: StateSchema
    rows: list[RowState]
    readings: list[Reading]
    # By question: each row's option index, NO_LABEL or NO_OPTION.
    labels: dict[str, Labels]
    # The names of the fields that identify a row, which are not read.
    ids: list[str]
    # Of the states that no new row would equal by chance.
    digests: list[bytes]

    def take(self, indices: Labels) -> "Examples":
        return structs.replace(
            self,
            rows=[self.rows[index] for index in indices],
            readings=[self.readings[index] for index in indices],
            labels={id: labels[indices] for id, labels in self.labels.items()},
        )


async def read_examples(
    dataset: LabelledDataset, embedder: Embedder, *, unlabelled: bool, drop_conflicts: bool
) -> Examples:
    """With `unlabelled`, rows with no label are taken too."""
    job, rows, labels, errors = dataset.job, [], [], []
    ids = [id for id in job.template.ids if unlabelled or dataset.counts[id]]
    for row in job.rows():
        own = dict.fromkeys(dataset.no_option_fits(row), NO_OPTION) | dataset.labels(row)
        if own or unlabelled or row.error:
            try:
                rows.append(await embedder.read(row))
                labels.append([own.get(id, NO_LABEL) for id in ids])
            except SystemOneError as error:
                errors.append(f"{job.place(row)} is left out: {error}")
    if not rows:
        raise SetupError(first_errors(errors) or f"{job.name}: has no rows")
    if errors:
        log.warning("%s", first_errors(errors))
    schema, readings, id_fields = structs.astuple(infer_schema(rows))
    digests = [it.digest(row.images) for it, row in zip(readings, rows, strict=True)]
    examples = Examples(
        schema,
        rows,
        readings,
        dict(zip(ids, np.array(labels).T.copy(), strict=True)),
        id_fields,
        digests,
    )
    if repeats_by_chance(schema, readings, [*zip(digests, map(tuple, labels), strict=True)]):
        examples.digests = [it for it, count in Counter(digests).items() if count == 1]
        return examples
    return _without_copies(examples, job, drop_conflicts)


def _without_copies(examples: Examples, job: BatchJob, drop_conflicts: bool) -> Examples:
    """A held-out row must not meet its copy in training, so the first gets the copies' labels.

    Two records with different labels may be two cases, and both stay. Two such texts are a mistake.
    """
    ids, labels = [*examples.labels], np.array([*examples.labels.values()]).T
    is_record = any(field.path for field in examples.schema.fields)
    same: dict[bytes, list[int]] = defaultdict(list)
    conflicts: dict[tuple[int, int], str] = {}
    for row, digest in enumerate(examples.digests):
        for first in same[digest]:
            differing = np.flatnonzero(
                (labels[first] != labels[row]) & (labels[[first, row]] >= 0).all(axis=0)
            )
            if not (is_record and len(differing)):
                for at in differing.tolist():
                    conflicts.setdefault(
                        (first, at),
                        _conflict(examples, job, ids[at], (first, row), labels[[first, row], at]),
                    )
                is_news = (labels[first] < 0) & (labels[row] != NO_LABEL)
                labels[first, is_news] = labels[row, is_news]
                break
        else:
            same[digest].append(row)
    kept = np.sort(np.concatenate([*same.values()]))
    if conflicts and not drop_conflicts and len(conflicts) > TOLERATED_CONFLICTS * len(kept):
        remedy = "correct one, or leave all such out with --drop-conflicts"
        raise SetupError(f"{next(iter(conflicts.values()))}; {remedy}")
    if conflicts:
        labels[tuple(np.array([*conflicts]).T)] = NO_LABEL
        log.warning(
            "%d labels are left out:\n%s", len(conflicts), first_errors([*conflicts.values()])
        )
    if copies := len(labels) - len(kept):
        log.info("%d rows repeat another's state; each state counts once", copies)
    merged = structs.replace(
        examples, labels=dict(zip(ids, labels.T, strict=True)), digests=[*same]
    )
    return merged.take(kept)


def _conflict(
    examples: Examples, job: BatchJob, id: str, rows: tuple[int, int], labels: Labels
) -> str:
    one, other = (examples.rows[it].row for it in rows)
    both = f"{job.place(one)} and {job.place(other)}"
    if one.file == other.file:
        both = f"{job.tables[one.file].path}: rows {one.number} and {other.number}"
    text, names = examples.readings[rows[1]].text, option_names(job.template.questions[id])
    state = f"text, `{shorten(text)}`," if text else "state,"
    first, second = (names[it] for it in labels)
    return f"{both} have the same {state} but two labels for `{id}`: `{first}` and `{second}`"


def check_examples(
    examples: Examples,
    questions: Mapping[str, Question],
    goals: Mapping[str, Goals],
    *,
    cascade: bool,
    teacher: str | None = None,
) -> None:
    """An option that the teacher never chose is only a warning: the rows are already labelled."""
    for id, labels in examples.labels.items():
        check_rows(f"`{id}`", (labels >= 0).sum(), goals[id], cascade=cascade)
        check_option_rows(id, questions[id], labels, goals[id], cascade=cascade)
        names, present = option_names(questions[id]), np.unique(labels[labels >= 0])
        if len(present) == 1:
            source = f"{teacher} gave every row" if teacher else "every row has"
            raise SetupError(
                f"`{id}`: {source} the label `{shorten(names[present[0]])}`, so there is only one "
                "class; add rows of the other answers"
            )
        missing = listed([names[it] for it in np.setdiff1d(np.arange(len(names)), present)])
        if missing and teacher:
            log.warning(
                "`%s`: %s never chose %s, so the classifier seldom will", id, teacher, missing
            )
        elif missing:
            raise SetupError(
                f"`{id}`: no row has the label {missing}; add rows for every option, "
                "or take the option out of the question"
            )
