"""The changes to how answers are computed. docs/compatibility.md explains the rule.

To add one: raise `COMPATIBILITY_LEVEL`, add a `Change`, and keep the old code behind `enabled`.
"""

from enum import Enum

from systemone.config.settings import COMPATIBILITY_LEVEL, BackendSettings


class Change(Enum):
    """The level that introduced a change, and a description of the behaviour before it."""

    FLOAT32_HEAD = 2, "label logits rounded to 16 bits"
    FULL_FINGERPRINT = 2, "the old fingerprint of its engine arguments and adapters"
    FIXED_LAYOUT = 2, "a layout that depends on the state's length"
    IMAGE_SIZE_LIMIT = 2, "very large images at full size"
    CHECKPOINT_FORMAT = 2, "the default prompt, whatever the checkpoint's own files say"

    def __init__(self, level: int, before: str) -> None:
        self.level = level
        self.before = before

    def enabled(self, backend: BackendSettings) -> bool:
        return (backend.compatibility_level or COMPATIBILITY_LEVEL) >= self.level
