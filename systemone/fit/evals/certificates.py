"""Puts a certified threshold, or the reason why there is none, into words."""

from systemone.heads.base import Threshold
from systemone.heads.certification import Shortfall


def describe_certificate(
    certificate: Threshold | Shortfall, teacher: str | None = None, rows_per_evidence: int = 1
) -> list[str]:
    """`rows_per_evidence` is 2 where only half of the labelled rows could be tested on."""
    if isinstance(certificate, Shortfall):
        remedy = "That is too many for more rows to help; raise --max-error, or use a better model."
        if certificate.rows_needed:
            needed = rows_per_evidence * certificate.rows_needed
            remedy = f"At that rate about {needed:,} labelled rows are needed."
        elif not certificate.accepted:
            remedy = "Label more rows, or raise --max-error."
        return [
            f"No threshold is certified. The most promising one accepted {certificate.accepted:,} "
            f"held-out rows, and {certificate.wrong:,} were wrong.",
            remedy,
        ]
    fault = f"disagree with {teacher}" if teacher else "are wrong"
    lines = [
        f"Certified: answers with a probability of {certificate.probability:.3f} or more {fault} "
        f"at most {certificate.max_error * 100:g}% of the time, with "
        f"{certificate.confidence:.0%} confidence.",
        f"Coverage: of {certificate.rows:,} held-out rows it accepted {certificate.accepted:,} "
        f"({certificate.accepted / certificate.rows:.0%}), and {certificate.wrong:,} of those "
        f"{fault}.",
    ]
    if teacher:
        lines.append(
            "This bounds disagreement with the teacher, not errors: a teacher can be wrong."
        )
    return lines
