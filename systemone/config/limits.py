"""One model's limits: those of its catalog entry, and the server's where the entry has none."""

from systemone.config.catalog import LimitOverrides
from systemone.config.settings import Settings
from systemone.protocol.limits import Limits
from systemone.protocol.schema import MAX_LEVELS, MAX_OPTIONS


def limits_for(own: LimitOverrides, settings: Settings) -> Limits:
    request, multimodal = settings.request, settings.multimodal
    return Limits(
        body_bytes=own.body_bytes or request.max_body_bytes,
        text_bytes=own.text_bytes or request.max_text_bytes,
        questions=min(own.questions or request.max_questions, request.max_questions),
        choice_options=own.choice_options or MAX_OPTIONS,
        score_levels=own.score_levels or MAX_LEVELS,
        images=multimodal.max_images if own.images is None else own.images,
        image_bytes=own.image_bytes or multimodal.max_image_bytes,
        image_pixels=own.image_pixels or multimodal.max_image_pixels,
        batch_items=request.max_batch_items,
        batch_bytes=request.max_batch_bytes,
        shortlist=settings.backend.shortlist or 0,
    )
