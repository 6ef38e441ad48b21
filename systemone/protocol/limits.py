"""The sizes and counts that a request may have."""

from msgspec import Struct, structs


class Limits(Struct, frozen=True):
    body_bytes: int
    text_bytes: int
    questions: int
    choice_options: int
    score_levels: int
    images: int
    image_bytes: int
    image_pixels: int
    # The states or documents of one request, and the size of its body.
    batch_items: int = 1_000
    batch_bytes: int = 8 << 20
    # A choice with more options than this gets a shortlist of this size. 0: only on request.
    shortlist: int = 0
    # Whether the model narrows a choice that has too many options, with no need to ask.
    narrows: bool = False

    @classmethod
    def widest(cls, several: list["Limits"]) -> "Limits":
        """The limits for a body before it is known which model it asks for."""
        return cls(*map(max, zip(*map(structs.astuple, several), strict=True)))
