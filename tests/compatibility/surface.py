"""Everything that a user's program can rely on, one fact a line.

`python -m tests.compatibility.surface` adds to `surface.txt` the facts that the manual shows.
"""

import inspect
import re
import tempfile
import typing
from pathlib import Path

import click
import msgspec
from prometheus_client.parser import text_string_to_metric_families

import systemone
from systemone.cli import main
from systemone.config.catalog import Entry
from systemone.config.settings import Settings
from systemone.protocol.errors import STATUS_OF_CODE
from systemone.server.app import App
from tests.servers import ROOT, FakeServer

RELEASED = Path(__file__).with_name("surface.txt")


def python_api():
    for name in systemone.__all__:
        yield f"python {name}"
        value = getattr(systemone, name)
        if inspect.isfunction(value):
            yield from (f"python {name} takes {argument}" for argument in arguments(value))
        if not inspect.isclass(value):
            continue
        if issubclass(value, msgspec.Struct):
            for field in msgspec.structs.fields(value):
                yield f"python {name}.{field.name} is {field.encode_name} on the wire"
        for method, function in inspect.getmembers(value, inspect.isfunction):
            if not method.startswith("_") or method.endswith("__"):
                yield f"python {name}.{method}"
                for argument in arguments(function):
                    yield f"python {name}.{method} takes {argument}"


def arguments(function):
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind is parameter.VAR_KEYWORD:
            (keywords,) = typing.get_args(parameter.annotation)
            yield from keywords.__annotations__
        elif parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            yield f"{parameter.name} at position {position}"
        elif parameter.kind is parameter.KEYWORD_ONLY:
            yield parameter.name


def commands(command=main, path="systemone"):
    yield f"command {path}"
    for parameter in command.params:
        for flag in parameter.opts + parameter.secondary_opts:
            yield f"command {path} {flag}"
            for choice in getattr(parameter.type, "choices", ()):
                yield f"command {path} {flag} {choice}"
    if isinstance(command, click.Group):
        for name in command.list_commands(None):
            yield from commands(command.get_command(None, name), f"{path} {name}")


def keys(kind, place):
    if isinstance(kind, msgspec.inspect.StructType):
        for field in kind.fields:
            yield from keys(field.type, f"{place}.{field.name}")
    else:
        yield place


def members(schema, place, document, seen=()):
    """The JSON members that a part of the OpenAPI document names, whatever its types are called."""
    if isinstance(schema, list):
        for item in schema:
            yield from members(item, place, document, seen)
    elif isinstance(schema, dict):
        if (link := schema.get("$ref")) and link not in seen:
            _, _, section, name = link.split("/")
            yield from members(
                document["components"][section][name], place, document, (*seen, link)
            )
        for name, inner in schema.get("properties", {}).items():
            yield f"{place}.{name}"
            yield from members(inner, f"{place}.{name}", document, seen)
        for key in schema.keys() - {"properties", "example", "examples"}:
            yield from members(schema[key], place, document, seen)


def bodies(document):
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            place = f"member {method.upper()} {path}"
            yield from members(operation.get("requestBody"), f"{place} request", document)
            yield from members(operation["responses"].get("200"), f"{place} response", document)


def running_server():
    with tempfile.TemporaryDirectory() as folder:
        server = FakeServer({"data_dir": folder})
        try:
            server.post()
            metrics = server.http.get("/metrics").text
            document = server.http.get("/openapi.json").json()
            routes = App(server.service).routes
        finally:
            server.close()
    yield from bodies(document)
    for route in routes:
        yield from (f"route {method} {route.path}" for method in route.methods)
    for family in text_string_to_metric_families(metrics):
        if family.name.startswith("systemone_"):
            yield f"metric {family.name}"
            for sample in family.samples:
                yield f"metric {sample.name} {family.type} by {','.join(sorted(sample.labels))}"


def surface():
    return {
        *python_api(),
        *commands(),
        *keys(msgspec.inspect.type_info(Settings), "key settings"),
        *keys(msgspec.inspect.type_info(Entry), "key catalog"),
        *(f"error {code} {status}" for code, status in STATUS_OF_CODE.items()),
        *running_server(),
    }


def released():
    return set(RELEASED.read_text().splitlines())


def name_in(fact):
    """What a page would call it: `--state`, `max_error` or `systemone_requests_total`."""
    fact = re.sub(r" (at position \d+|is \w+ on the wire|\w+ by [\w,]*|\d+)$", "", fact)
    return re.split(r"[ .]", fact)[-1]


def words_in(*pages):
    return {word for page in pages for word in re.findall(r"[\w/{}-]+", page.read_text())}


if __name__ == "__main__":
    shown = words_in(ROOT / "README.md", *(ROOT / "docs").rglob("*.md"))
    facts = {fact for fact in surface() if name_in(fact) in shown or fact.startswith("route")}
    RELEASED.write_text("".join(f"{fact}\n" for fact in sorted(released() | facts)))
