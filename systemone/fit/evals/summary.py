"""Formats an evaluation's metrics, for the terminal and for the report."""

from collections.abc import Iterator

from systemone.fit.evals.evaluation import Evaluation, MetricResults, metrics_in


def as_text(evaluation: Evaluation) -> str:
    lines = [f"{evaluation.model} on {evaluation.file}, with 95% intervals"]
    for name, result in evaluation.results.items():
        lines += ["", f"{name}: {describe(result)}"]
        for metric, value, interval, change, change_interval in metric_rows(result):
            compared = f"  change {change}  {change_interval}" if change else ""
            lines.append(f"  {metric:<15}{value:>8}  {interval:<16}{compared}".rstrip())
    return "\n".join(lines)


def describe(result: MetricResults) -> str:
    parts = [result["type"], f"{result['rows']:,} rows"]
    if result.get("calibrated"):
        parts.append("calibrated")
    if "paired_rows" in result:
        parts.append(f"{result['paired_rows']:,} paired with the earlier run")
    return ", ".join(parts)


def metric_rows(result: MetricResults) -> Iterator[tuple[str, str, str, str, str]]:
    """Each metric's name, value, interval, change, and the interval of the change."""
    for name in metrics_in(result):
        yield (
            name,
            *_shown(result, name, ".3f", "none"),
            *_shown(result, f"{name}_change", "+.3f", ""),
        )


def _shown(result: MetricResults, name: str, form: str, missing: str) -> tuple[str, str]:
    if result.get(name) is None:
        return missing, ""
    low, high = result[f"{name}_interval"]
    return f"{result[name]:{form}}", f"{low:{form}} to {high:{form}}"
