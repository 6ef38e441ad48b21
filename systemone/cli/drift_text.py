"""A drift report as text for a terminal."""

from collections.abc import Iterator

import click

from systemone.cli.terminal import NAME_WIDTH, printable
from systemone.protocol.drift import DriftReport, QuestionDrift, Share, Signal
from systemone.protocol.errors import shorten
from systemone.service.drift.statistics import MIN_ANSWERS

MAX_OPTIONS_SHOWN = 8


def format_drift(report: DriftReport) -> str:
    blocks = ["\n".join(_block(question)) for question in report.questions]
    return "\n\n".join(blocks) or "No calibration or classifier is loaded."


def _block(it: QuestionDrift) -> Iterator[str]:
    yield f"{click.style(printable(it.question), bold=True)}: {_verdict(it)}"
    yield (
        f"  {it.kind} {printable(it.file)}; {it.recent_answers:,} answers against "
        f"{it.training_rows:,} training rows"
    )
    if not it.recent_answers:
        return
    moved = sorted(it.answers, key=lambda name: -abs(_change(it.answers[name])))
    options = {
        name: f"  {shorten(printable(name), NAME_WIDTH)}"
        for name in (moved[:MAX_OPTIONS_SHOWN] if len(moved) > MAX_OPTIONS_SHOWN else it.answers)
    }
    width = max(map(len, ["out of scope", *options.values()]))
    yield f"  {'':<{width}}  training  recent"
    for name, share in (("accepted", it.accepted), ("out_of_scope", it.out_of_scope)):
        if share:
            title = name.replace("_", " ")
            yield f"  {title:<{width}}{_shares(share)}{_test(it.signals[name])}"
    if answers := it.signals.get("answers"):
        yield f"  {'answers':<{width}}{f'{answers.change:.1%} moved':>18}{_test(answers)}"
    else:
        yield "  answers (this file has no training shares; calibrate again to record them)"
    for name, title in options.items():
        yield f"  {title:<{width}}{_shares(it.answers[name])}"
    if left := len(moved) - len(options):
        yield f"    and {left} more options"


def _verdict(it: QuestionDrift) -> str:
    if it.drifted:
        return click.style("drift", "red")
    if it.recent_answers < MIN_ANSWERS:
        return f"too few answers to tell; the tests need {MIN_ANSWERS}"
    return "no drift" if it.signals else "nothing to compare with"


def _change(share: Share) -> float:
    return (share.recent or 0) - (share.training or 0)


def _shares(share: Share) -> str:
    training = "" if share.training is None else f"{share.training:.1%}"
    return f"{training:>10}{share.recent:>8.1%}"


def _test(signal: Signal) -> str:
    if signal.p_value is None:
        return ""
    p_value = "p < 0.0001" if signal.p_value < 1e-4 else f"p = {signal.p_value:.2g}"
    return f"  {p_value}" + click.style("  drift", "red") * signal.drifted
