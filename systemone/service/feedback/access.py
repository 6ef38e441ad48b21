"""Whose decisions a caller may see and label, and whether its labels count in the audit."""

from msgspec import Struct

from systemone.config.settings import FeedbackSettings
from systemone.protocol.errors import SystemOneError
from systemone.service.accounts.key_cache import Caller
from systemone.service.accounts.ledger import ANONYMOUS


class Access(Struct, frozen=True):
    # None: every account's decisions.
    account: int | None
    reviewer: bool

    @classmethod
    def of(cls, caller: Caller | None, settings: FeedbackSettings) -> "Access":
        """Without keys there are no accounts, and whoever can reach the server is its operator."""
        if caller is None:
            return cls(ANONYMOUS, reviewer=True)
        sees_all = caller.reviewer and settings.reviewers_see_all
        return cls(None if sees_all else caller.account, caller.reviewer)

    def require_reviewer(self, subject: str = "audits") -> None:
        if not self.reviewer:
            raise SystemOneError(
                "FORBIDDEN",
                f"{subject} are for reviewers; the server's owner makes an account one with "
                "`systemone accounts set NAME --reviewer`",
            )
