"""The tools as an agent sees them. Their schemas are made from the HTTP API's own structs."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec

from systemone.protocol.fields import Extraction, ExtractRequest
from systemone.protocol.rerank import Ranking, RerankRequest
from systemone.protocol.schema import Request, Response

STATE = "The text or the JSON to read."
MODEL = "One of the served models. Leave it out for the default."
IMAGES = "Image files, each in base64 or as a data URL."


@dataclass(frozen=True)
class Tool:
    description: str
    request: type
    response: type
    # The members of the request that an agent may send, each with its description.
    arguments: dict[str, str]

    def input_schema(self) -> dict[str, Any]:
        schema = _schema(self.request)
        properties = {
            name: schema["properties"][name] | {"description": description}
            for name, description in self.arguments.items()
        }
        required = schema["required"]
        closed = {"type": "object", "additionalProperties": False}
        return closed | {"properties": properties, "required": required}

    @cached_property
    def structured(self) -> set[str]:
        """The arguments that cannot be strings. A `state` can, so it is never parsed."""
        properties = self.input_schema()["properties"]
        return {
            name
            for name, schema in properties.items()
            if all(it.get("type") != "string" for it in schema.get("anyOf", [schema]))
        }

    def output_schema(self) -> dict[str, Any]:
        return _schema(self.response)


TOOLS = {
    "decide": Tool(
        "Answer yes/no, multiple-choice and rating questions about a text or JSON, with a "
        "probability for every answer. Use it to classify, route, tag, check or rate. Ask all "
        "questions about one state in one call. A `noul` answer is the probability of yes. Where "
        "`diagnostics.questions.ID.accept` is false, the answer is too unsure to act on.",
        Request,
        Response,
        {
            "state": STATE,
            "questions": "The questions, each under an id of your choice. The model reads no id, "
            'so put the question in `instructions`. Yes/no: {"type": "noul", "instructions": "Is '
            'it urgent?"}. One of several: {"type": "choice", "instructions": "Which team?", '
            '"criteria": {"billing": "payments", "other": null}}. A rating, lowest level first: '
            '{"type": "score", "instructions": "How angry?", "criteria": ["calm", "furious"]}.',
            "windows": "For a state that is too long for the model: how to combine the answers "
            'for its parts, as in {"combine": "any"}.',
            "images": IMAGES,
            "model": MODEL,
        },
    ),
    "extract": Tool(
        "Extract typed values, such as names, amounts, dates and lists, from a text or JSON. "
        "Each comes with a confidence, and is null where the state has none.",
        ExtractRequest,
        Extraction,
        {
            "state": STATE,
            "fields": 'The values to find, by name, as in {"total": {"type": "number", '
            '"instructions": "The amount to pay"}, "due": {"type": "date"}}.',
            "reference_date": "The day that words such as `tomorrow` count from. Today by default.",
            "options": "Further options of the extraction.",
            "images": IMAGES,
            "model": MODEL,
        },
    ),
    "rerank": Tool(
        "Sort documents by their relevance to a query, the most relevant first. Each result has "
        "the document's `index` in the request, and a `relevance_score` from 0 to 1.",
        RerankRequest,
        Ranking,
        {
            "query": "What the documents should answer.",
            "documents": "The documents, as strings or as objects with `text`.",
            "instructions": "What makes a document relevant, as a yes/no question. Only a "
            "language model takes it.",
            "top_n": "How many results to return. All by default.",
            "return_documents": "Whether each result repeats its document.",
            "model": MODEL,
        },
    ),
}


def _schema(struct: type) -> dict[str, Any]:
    """With no `$ref`, which many agents' hosts do not follow."""
    (root,), definitions = msgspec.json.schema_components([struct], ref_template="{name}")

    def inline(node: Any) -> Any:
        if isinstance(node, list):
            return [*map(inline, node)]
        if not isinstance(node, dict):
            return node
        node = definitions.get(node.get("$ref", ""), {}) | node
        return {key: inline(it) for key, it in node.items() if key not in ("$ref", "discriminator")}

    schema: dict[str, Any] = inline(root)
    return schema
