"""The table of dialects. Routes, error bodies and `/openapi.json` all come from it."""

from systemone.server.dialects.native.dialect import EXTRACT_ONLY, SYSTEM_ONE
from systemone.server.dialects.openai.dialect import OPENAI

DIALECTS = [
    SYSTEM_ONE,
    EXTRACT_ONLY,
    OPENAI,
]
