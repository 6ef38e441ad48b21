"""The table of dialects. Routes, error bodies and `/openapi.json` all come from it."""

from systemone.server.dialects import cohere, native, openai

DIALECTS = [
    native.SYSTEM_ONE,
    native.MANY_STATES,
    native.EXTRACT_ONLY,
    openai.DECISIONS,
    cohere.RERANK_V1,
    cohere.RERANK_V2,
]
