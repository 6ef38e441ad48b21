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
    # A guest shares its account with strangers, so it reaches a decision only by its id.
    guest: bool = False

    @classmethod
    def of(cls, caller: Caller | None, settings: FeedbackSettings) -> "Access":
        """With no `caller`, the access of the operator of a server that has no keys."""
        if caller is None:
            return cls(ANONYMOUS, reviewer=True)
        sees_all = caller.reviewer and settings.reviewers_see_all
        return cls(None if sees_all else caller.account, caller.reviewer)

    def refuse_guest(self, subject: str) -> None:
        if self.guest:
            raise SystemOneError(
                "FORBIDDEN",
                f"{subject} need the token that this server printed when it started; send "
                "`Authorization: Bearer TOKEN`, or give it as `api_key`",
            )

    def require_reviewer(self, subject: str = "audits") -> None:
        self.refuse_guest(subject)
        if not self.reviewer:
            raise SystemOneError(
                "FORBIDDEN",
                f"{subject} are for reviewers; the server's owner makes an account one with "
                "`systemone accounts set NAME --reviewer`",
            )


GUEST = Access(ANONYMOUS, reviewer=False, guest=True)
