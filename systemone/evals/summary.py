"""An evaluation's scores as people read them, in a terminal or in the report."""

from collections.abc import Iterator

from systemone.evals.evaluation import Evaluation, Sheet, scores_in


def as_text(evaluation: Evaluation) -> str:
    lines = [f"{evaluation.model} on {evaluation.file}, with 95% intervals"]
    for name, sheet in evaluation.sheets.items():
        lines += ["", f"{name}: {describe(sheet)}"]
        for score, value, interval, change, change_interval in score_rows(sheet):
            compared = f"  change {change}  {change_interval}" if change else ""
            lines.append(f"  {score:<15}{value:>8}  {interval:<16}{compared}".rstrip())
    return "\n".join(lines)


def describe(sheet: Sheet) -> str:
    parts = [sheet["type"], f"{sheet['rows']:,} rows"]
    if sheet.get("calibrated"):
        parts.append("calibrated")
    if "paired_rows" in sheet:
        parts.append(f"{sheet['paired_rows']:,} paired with the earlier run")
    return ", ".join(parts)


def score_rows(sheet: Sheet) -> Iterator[tuple[str, str, str, str, str]]:
    """A score's name, its value and interval, and its change and that one's interval."""
    for name in scores_in(sheet):
        yield (
            name,
            *_shown(sheet, name, ".3f", "none"),
            *_shown(sheet, f"{name}_change", "+.3f", ""),
        )


def _shown(sheet: Sheet, name: str, form: str, missing: str) -> tuple[str, str]:
    if sheet.get(name) is None:
        return missing, ""
    low, high = sheet[f"{name}_interval"]
    return f"{sheet[name]:{form}}", f"{low:{form}} to {high:{form}}"
