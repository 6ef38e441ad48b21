"""The table of dialects. Routes, error bodies and `/openapi.json` all come from it."""

from systemone.server.dialects.cohere.dialect import RERANK_V1, RERANK_V2
from systemone.server.dialects.native.dialect import EXTRACT_ONLY, MANY_STATES, SYSTEM_ONE
from systemone.server.dialects.openai.dialect import OPENAI

DIALECTS = [
    SYSTEM_ONE,
    MANY_STATES,
    EXTRACT_ONLY,
    OPENAI,
    RERANK_V1,
    RERANK_V2,
]
