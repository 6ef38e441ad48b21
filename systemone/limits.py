"""What one model accepts: the server's settings, with the model's own limits laid over them."""

from msgspec import Struct, structs

from systemone.catalog import OwnLimits
from systemone.schema import MAX_LEVELS, MAX_OPTIONS
from systemone.settings import Settings


class Limits(Struct, frozen=True):
    body_bytes: int
    text_bytes: int
    questions: int
    choice_options: int
    score_levels: int
    images: int
    image_bytes: int
    image_pixels: int

    @classmethod
    def of(cls, own: OwnLimits, settings: Settings) -> "Limits":
        request, multimodal = settings.request, settings.multimodal
        return cls(
            body_bytes=own.body_bytes or request.max_body_bytes,
            text_bytes=own.text_bytes or request.max_text_bytes,
            questions=min(own.questions or request.max_questions, request.max_questions),
            choice_options=own.choice_options or MAX_OPTIONS,
            score_levels=own.score_levels or MAX_LEVELS,
            images=multimodal.max_images if own.images is None else own.images,
            image_bytes=own.image_bytes or multimodal.max_image_bytes,
            image_pixels=own.image_pixels or multimodal.max_image_pixels,
        )

    @classmethod
    def widest(cls, several: list["Limits"]) -> "Limits":
        """What holds for a body before it is known which model it asks for."""
        return cls(*map(max, zip(*map(structs.astuple, several), strict=True)))
