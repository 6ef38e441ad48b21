"""The meanings of keys and error codes, from descriptions.yaml."""

from functools import cache
from pathlib import Path

import yaml

from systemone.server.dialects.base import Json


@cache
def load_descriptions() -> dict[str, str]:
    text = Path(__file__).with_suffix(".yaml").read_text(encoding="utf-8")
    descriptions: dict[str, str] = yaml.safe_load(text)
    return descriptions


def describe_keys(schemas: Json) -> None:
    descriptions = load_descriptions()
    for name, schema in schemas.items():
        properties = schema.get("properties", {})
        for key, member in properties.items():
            if text := descriptions.get(f"{name}.{key}", descriptions.get(key)):
                properties[key] = {**member, "description": text}
