"""Output for a terminal: a response as probability bars, and rows as a table."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import chain

import click
import msgspec

from systemone.protocol.errors import shorten
from systemone.protocol.fields import (
    ChoiceValue,
    EstimateValue,
    Extraction,
    ForecastValue,
    ListValue,
    NoulValue,
    Point,
    Value,
)
from systemone.protocol.schema import (
    Answer,
    ChoiceAnswer,
    NoulAnswer,
    QuestionDiagnostics,
    Response,
)

BAR_WIDTH = 30
NAME_WIDTH = 32
MAX_OPTIONS = 10


def format_response(response: Response | Extraction) -> str:
    footer = f"{printable(response.model)}, {response.usage.input_tokens} tokens"
    names = _titles(response)
    if isinstance(response, Extraction):
        blocks = [_value_block(names[name], value) for name, value in response.answers.items()]
        footer += ", a value was cut at its limit" * response.truncated
    else:
        blocks = [_block(names[name], answer) for name, answer in response.answers.items()]
        if response.diagnostics:
            details = response.diagnostics.questions
            blocks = [
                chain(it, _details(details.get(id))) for id, it in zip(names, blocks, strict=True)
            ]
            footer += f", {response.diagnostics.total_latency_ms:.0f} ms"
    return "\n\n".join([*map("\n".join, blocks), click.style(footer, dim=True)])


def printable(text: object) -> str:
    """Replaces control characters, so that text cannot inject terminal escape sequences."""
    shown = text if isinstance(text, str) else msgspec.json.encode(text).decode()
    return "".join(character if character.isprintable() else " " for character in shown)


def _titles(response: Response | Extraction) -> dict[str, str]:
    titles = {name: name for name in response.answers}
    for name, page in getattr(response, "pages", {}).items():
        if numbers := sorted(set(page) if isinstance(page, list) else filter(None, [page])):
            titles[name] += f" (page{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))})"
    return titles


def _block(name: str, answer: Answer | ChoiceValue | NoulValue) -> Iterator[str]:
    is_choice = isinstance(answer, ChoiceAnswer | ChoiceValue)
    if isinstance(answer, NoulAnswer | NoulValue):
        verdict = "true" if answer.noul >= 0.5 else "false"
        rows = [("true", answer.noul), ("false", 1 - answer.noul)]
    elif isinstance(answer, ChoiceAnswer | ChoiceValue):
        verdict = f"{printable(answer.choice)} (confidence {answer.confidence:.2f})"
        rows = sorted(answer.probabilities.items(), key=lambda row: -row[1])
    else:
        verdict = f"{answer.score:.2f} (confidence {answer.confidence:.2f})"
        rows = [
            (f"{level} {printable(answer.legend.get(level, ''))}", probability)
            for level, probability in answer.probabilities.items()
        ]
    yield f"{click.style(printable(name), bold=True)}: {verdict}"
    shown = rows[:MAX_OPTIONS] if is_choice else rows
    width = min(NAME_WIDTH, max(len(label) for label, _ in shown))
    for label, probability in shown:
        yield _bar(label, width, probability)
    if rest := rows[len(shown) :]:
        yield f"  and {len(rest)} more, with {sum(p for _, p in rest):.1%} in all"


def _details(detail: QuestionDiagnostics | None) -> Iterator[str]:
    for comparison in (detail and detail.comparisons) or ():
        yield f"  {printable(comparison.text)}: {_literal(comparison.holds)}"
    if detail is None or (inspection := detail.inspection) is None:
        return
    for text in inspection.texts:
        yield from (click.style(f"  | {printable(line)}", dim=True) for line in text.split("\n"))
    if tokens := inspection.next_tokens:
        yield f"  Next token: {', '.join(f'{_literal(it)} {p:.1%}' for it, p in tokens.items())}"
    yield f"  With the options reversed: {_summary(inspection.reversed)}"
    yield f"  With an empty state: {_summary(inspection.empty_state)}"
    if inspection.warning:
        yield click.style(f"  {printable(inspection.warning)}", fg="yellow")


def _summary(answer: Answer) -> str:
    if isinstance(answer, NoulAnswer):
        return f"true {answer.noul:.1%}"
    if isinstance(answer, ChoiceAnswer):
        return f"{printable(answer.choice)} {answer.probabilities[answer.choice]:.1%}"
    return f"{answer.score:.2f}"


def _value_block(name: str, answer: Value) -> Iterator[str]:
    title = click.style(printable(name), bold=True)
    if isinstance(answer, ChoiceValue | NoulValue):
        yield from _block(name, answer)
    elif isinstance(answer, EstimateValue):
        yield f"{title}: {_estimate(answer)}"
    elif isinstance(answer, ForecastValue):
        yield f"{title}:"
        yield from (f"  {ahead:+3} {_estimate(step)}" for ahead, step in enumerate(answer.steps, 1))
    elif isinstance(answer, ListValue) and answer.records:
        yield f"{title}:"
        for record in answer.records:
            yield "  " + ", ".join(f"{key}: {_literal(it.value)}" for key, it in record.items())
        yield _bar("confidence", 10, answer.confidence)
    elif isinstance(answer, ListValue):
        yield f"{title}: {', '.join(map(_literal, answer.value)) or 'none'}"
        yield _bar("confidence", 10, answer.confidence)
    else:
        verdict = _literal(answer.value)
        for key in ("unit", "time_zone") if answer.value is not None else ():
            if suffix := getattr(answer, key, None):
                verdict += f" {printable(suffix)}"
        if answer.value is None and answer.guess is not None:
            verdict += f" (guess {_literal(answer.guess)})"
        elif span := answer.span:
            verdict += f" (characters {span[0]} to {span[1]})"
        if answer.value is not None and getattr(answer, "grounded", None) is False:
            verdict += ", not grounded"
        yield f"{title}: {verdict}"
        yield _bar("present", 10, 1 - answer.p_null)
        yield _bar("confidence", 10, answer.confidence)


def _estimate(answer: EstimateValue) -> str:
    def short(point: Point) -> str:
        return printable(point) if isinstance(point, str) else f"{point:.6g}"

    return f"{short(answer.value)} (80% from {short(answer.p10)} to {short(answer.p90)})"


def _literal(value: object) -> str:
    return printable(msgspec.json.encode(value).decode())


def _bar(label: str, width: int, probability: float) -> str:
    filled = round(probability * BAR_WIDTH)
    bar = click.style("█" * filled, fg="cyan") + click.style("░" * (BAR_WIDTH - filled), dim=True)
    return f"  {shorten(printable(label), width):<{width}} {bar} {probability:6.1%}"


def print_rows(
    rows: Sequence[msgspec.Struct], as_json: bool, *, empty: str, null: str = ""
) -> None:
    if as_json:
        click.echo(msgspec.json.encode(rows))
        return
    if not rows:
        click.echo(empty, err=True)
        return
    names = [name.replace("_", " ").upper() for name in rows[0].__struct_fields__]
    columns = zip(names, *map(msgspec.structs.astuple, rows), strict=True)
    for line in zip(*(_column(column, null) for column in columns), strict=True):
        click.echo("  ".join(line).rstrip())


def _column(values: Sequence[object], null: str) -> list[str]:
    cells = [null if value is None else _cell(value) for value in values]
    align = str.rjust if any(isinstance(value, int) for value in values) else str.ljust
    width = max(map(len, cells))
    return [align(cell, width) for cell in cells]


def _cell(value: object) -> str:
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M} UTC"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:,}" if isinstance(value, int) else str(value)
