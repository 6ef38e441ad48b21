"""What `train` and `calibrate` share about a certificate: asking for one, and reporting on it."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from systemone.fit.evals.labels import LabelError, LabelParser, option_names
from systemone.fit.maps import MIN_ROWS
from systemone.heads.base import Baseline, Content, Head, Threshold
from systemone.heads.certification import Goals, Shortfall
from systemone.heads.maps import Flags, Floats, Labels
from systemone.heads.matching import any_order
from systemone.heads.store import READERS
from systemone.protocol.errors import SetupError, shorten
from systemone.protocol.schema import Question
from systemone.sdk.rows.job import RequestTemplate


class CertificateLost(SetupError):
    """The file was not written, since the one in its place certifies more."""

    # Of the fit, unless the loss was certain before it.
    summary: str | None = None


def read_goals(
    template: RequestTemplate,
    max_error: float | None,
    min_recall: Mapping[str, float] | None = None,
    min_precision: Mapping[str, float] | None = None,
) -> dict[str, Goals]:
    """By id. The keys of the two mappings are written `ID.OPTION`."""
    if max_error is not None and not 1e-9 < max_error < 1:
        raise SetupError("--max-error: give a rate between 0 and 1, as in 0.05")
    goals = {id: Goals(max_error) for id in template.ids}
    for key, rate in (min_recall or {}).items():
        id, option = _find_option(template, "--min-recall", key, rate)
        goals[id].min_recall[option] = rate
    for key, rate in (min_precision or {}).items():
        id, option = _find_option(template, "--min-precision", key, rate)
        goals[id].min_precision[option] = rate
    return goals


def _find_option(template: RequestTemplate, flag: str, key: str, rate: float) -> tuple[str, int]:
    if not 1e-9 < rate < 1 - 1e-9:
        raise SetupError(f"{flag} {key}: give a share between 0 and 1, as in 0.95")
    questions = {id: it for id in template.ids if isinstance(it := template[id], Question)}
    # An id may hold a dot itself.
    id = max((id for id in questions if key.startswith(f"{id}.")), key=len, default=None)
    if id is None:
        hint = f"one of {listed([*questions])}" if questions else "that of a choice or a noul"
        raise SetupError(f"{flag} {key}: write ID.OPTION=SHARE, where ID is {hint}")
    try:
        return id, LabelParser(questions[id]).index_of(name := key[len(id) + 1 :])
    except LabelError as error:
        raise SetupError(f"{flag} {key}: `{shorten(name)}` {error}") from error


def check_rows(subject: str, count: int, goals: Goals, *, cascade: bool = False) -> None:
    """`count` is that of distinct labelled rows. A cascade is certified on half of them."""
    needed, purpose, remedy = MIN_ROWS, "a fit", "label more"
    if goals.max_error is not None:
        needed = max(needed, goals.min_rows(goals.max_error))
        purpose = f"certifying an error of {goals.max_error:g}, even if every answer is right,"
        remedy += ", or raise --max-error"
    if cascade:
        needed, purpose = 2 * needed, f"with --fallback, {purpose}"
    if count < needed:
        raise SetupError(
            f"{subject} has {count:,} labelled rows, and {purpose} needs at least {needed:,}; "
            + remedy
        )


def check_option_rows(
    id: str, question: Question, labels: Labels, goals: Goals, *, cascade: bool = False
) -> None:
    for figure, minima in (("recall", goals.min_recall), ("precision", goals.min_precision)):
        for option, minimum in minima.items():
            count, needed = (labels == option).sum(), goals.min_rows(1 - minimum) * (1 + cascade)
            if count < needed:
                together = f" among {len(goals)} figures" * (len(goals) > 1)
                raise SetupError(
                    f"`{id}` has {count:,} rows of `{shorten(option_names(question)[option])}`, "
                    f"and certifying a {figure} of {minimum:g}{together}, even if every answer is "
                    f"right, needs at least {needed:,}; label more, or lower --min-{figure}"
                )


def check_replaceable(
    out: Path,
    certified: Mapping[str, tuple[Content, Goals]],
    summary: str | None = None,
    *,
    cut_off: bool = False,
) -> None:
    """Refuses to lose a certificate. The new file has `certified`, or a reranker's `cut_off`."""
    by_content = {any_order(it[0]): it for it in certified.values()}
    for head in _heads_in(out):
        content, goals = by_content.get(any_order(head.content)) or certified.get(
            head.id, (head.content, Goals())
        )
        lost = _figures(head.content, _goals_of(head)) - _figures(content, goals)
        if head.cut_off and not cut_off:
            lost = {"recall"}
        if lost and not head.outdated:
            error = CertificateLost(
                f"{out}: is left as it was, since it certifies the {min(lost)} of `{head.id}` and "
                "the new file would not; choose another --out, or pass --force to replace it"
            )
            error.summary = summary
            raise error


def _heads_in(path: Path) -> Iterator[Head]:
    for read in READERS.values() if path.is_file() else ():
        try:
            yield from read(str(path))
        except SetupError:
            continue


def _goals_of(head: Head) -> Goals:
    if (it := head.threshold) is None:
        return Goals()
    recall, precision = (
        {bound.option: bound.minimum for bound in it.bounds if bound.figure == figure}
        for figure in ("recall", "precision")
    )
    return Goals(it.max_error if it.max_error < 1 else None, recall, precision)


def _figures(content: Content, goals: Goals) -> set[str]:
    return {
        *["error rate"] * (goals.max_error is not None),
        *(f"recall for `{content.names[option]}`" for option in goals.min_recall),
        *(f"precision for `{content.names[option]}`" for option in goals.min_precision),
    }


def baseline_of(
    probabilities: Floats, certificate: Threshold | Shortfall | None, in_scope: Flags | None
) -> Baseline:
    rows, options = probabilities.shape
    answers = np.bincount(probabilities.argmax(axis=1), minlength=options) / rows
    accepted = certificate.coverage if isinstance(certificate, Threshold) else None
    return Baseline(
        answers.tolist(), accepted, None if in_scope is None else float((~in_scope).mean())
    )


def describe(
    certificate: Threshold | Shortfall | None,
    names: Sequence[str],
    labels: Labels,
    teacher: str | None = None,
) -> list[str]:
    """`names` are those of the options, and `labels` those of all rows, tested on or not."""
    if certificate is None:
        return ["Coverage: no answer is marked `accept` without --max-error."]
    names = [shorten(name) for name in names]
    if isinstance(certificate, Shortfall):
        return [*_describe_shortfall(certificate, names, labels)]
    return [*_describe_threshold(certificate, names, teacher)]


def _describe_threshold(it: Threshold, names: Sequence[str], teacher: str | None) -> Iterator[str]:
    fault = f"disagree with {teacher}" if teacher else "are wrong"
    sure = f"with {it.confidence:.0%} confidence"
    if it.max_error < 1:
        yield (
            f"Certified: answers with a probability of {it.probability:.3f} or more {fault} "
            f"at most {it.max_error * 100:g}% of the time, {sure}."
        )
    for bound in it.bounds:
        name, most = names[bound.option], f"at most {(1 - bound.minimum) * 100:.6g}%"
        claim = f"{most} of the answers accepted as `{name}` {fault}"
        if bound.figure == "recall":
            claim = f"{most} of the rows of `{name}` are accepted as another option"
        yield f"Certified: {claim}, {sure} ({bound.wrong:,} of {bound.rows:,} held-out rows)."
    if it.protected:
        yield _describe_protection(it.protected, names)
    for option, floor in it.raised:
        needs = f"needs a probability of {floor:.4f}" if floor <= 1 else "is never accepted"
        yield f"An answer of `{names[option]}` {needs}."
    for option, ceiling in it.ceilings:
        yield f"No other answer is accepted where `{names[option]}` has {ceiling:.2g} or more."
    yield (
        f"Coverage: of {it.rows:,} held-out rows it accepted {it.accepted:,} ({it.coverage:.0%}), "
        f"and {it.wrong:,} of those {fault}."
    )
    if teacher:
        yield "This bounds disagreement with the teacher, not errors: a teacher can be wrong."


def _describe_shortfall(it: Shortfall, names: Sequence[str], labels: Labels) -> Iterator[str]:
    flag, kind, rows = "raise --max-error", "labelled rows", len(labels)
    found = (
        f"The most promising one accepted {it.rows:,} held-out rows, and {it.wrong:,} were wrong"
    )
    if it.option is not None:
        name, rows = names[it.option], (labels == it.option).sum()
        flag, kind = f"lower --min-{it.figure}", f"rows of `{name}`"
        found = f"For the {it.figure} of `{name}`, {it.wrong:,} of {it.rows:,} were wrong at best"
    yield f"No threshold is certified. {found}."
    if it.protected:
        yield _describe_protection(it.protected, names)
    if it.growth:
        yield f"At that rate about {int(np.ceil(rows * it.growth)):,} {kind} are needed."
    elif it.rows:
        yield f"That is too many for more rows to help; {flag}, or use a better model."
    else:
        yield f"Add {kind}, or {flag}."


def _describe_protection(options: Sequence[int], names: Sequence[str]) -> str:
    return (
        f"Most rows of {listed([names[it] for it in options])} would be accepted as another "
        "option, so that option's threshold is raised."
    )


def listed(names: Sequence[str], most: int = 5) -> str:
    shown = ", ".join(f"`{shorten(name)}`" for name in names[:most])
    return shown + " and more" * (len(names) > most)
