"""Reads the attributes of a dataclass or a Pydantic model, and builds its instances."""

import collections.abc
import dataclasses
import enum
import types
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Annotated, Any, Generic, Literal, TypeVar, get_args, get_origin

from systemone.config.extras import require
from systemone.protocol.errors import SystemOneError, invalid
from systemone.protocol.schema import Question

T = TypeVar("T")

COLLECTIONS: dict[Any, type] = {
    list: list,
    set: set,
    frozenset: frozenset,
    tuple: tuple,
    collections.abc.Sequence: list,
    collections.abc.Set: frozenset,
}


@dataclasses.dataclass
class Attribute:
    """An attribute's type hint, taken apart. `list[Tag] | None` has the `kind` `Tag`."""

    # Dotted for an attribute of a nested class. It is also the id in the request.
    path: str
    # For error messages, such as `Ticket.team`.
    place: str
    hint: Any
    has_default: bool
    kind: Any = None
    collection: type | None = None
    optional: bool = False
    metadata: list[Any] = dataclasses.field(default_factory=list)
    # The descriptions of the attributes that it is nested in, the outermost first.
    outer_descriptions: list[str] = dataclasses.field(default_factory=list)

    def __post_init__(self) -> None:
        self.kind = self._unwrap(self.hint)

    def marker(self, kinds: Any) -> Any:
        """The first item of `Annotated` that is one of `kinds`."""
        return next((item for item in self.metadata if isinstance(item, kinds)), None)

    @property
    def description(self) -> str | None:
        texts = (
            it if isinstance(it, str) else getattr(it, "description", None) for it in self.metadata
        )
        return next((text for text in texts if isinstance(text, str) and text), None)

    @property
    def is_question(self) -> bool:
        """Whether the model chooses its value, rather than finding it in the state."""
        return self.kind is bool or bool(self.marker(Question) or self.options())

    @property
    def words(self) -> str:
        return " ".join(self.path.replace("_", " ").replace(".", " ").split())

    def options(self) -> dict[str, Any]:
        """An `Enum`'s or a `Literal`'s values, under the names that the model reads."""
        if get_origin(self.kind) is Literal:
            values = [*get_args(self.kind)]
        elif isinstance(self.kind, enum.EnumType) and enum.Flag not in self.kind.__mro__:
            values = [*self.kind]
        else:
            return {}
        options = {option_name(value): value for value in values}
        if len(options) < len(values):
            raise invalid(self.place, "two of its values have the same name; rename one")
        return options

    def unsupported(self, remedy: str) -> SystemOneError:
        name = self.hint.__name__ if type(self.hint) is type else str(self.hint)
        return invalid(self.place, f"has the type {name.replace('typing.', '')}; {remedy}")

    def _unwrap(self, hint: Any) -> Any:
        origin, arguments = get_origin(hint), get_args(hint)
        if origin is Annotated:
            self.metadata += arguments[1:]
            return self._unwrap(arguments[0])
        if isinstance(hint, typing.NewType):
            return self._unwrap(hint.__supertype__)
        if type(hint).__name__ == "TypeAliasType":  # from typing or typing_extensions
            return self._unwrap(hint.__value__)
        if origin in (typing.Union, types.UnionType):
            kinds = [self._unwrap(it) for it in arguments if it is not types.NoneType]
            self.optional |= len(kinds) < len(arguments)
            if all(get_origin(kind) is Literal for kind in kinds):
                return Literal[tuple(kinds)]
            return kinds[0] if len(kinds) == 1 else float if set(kinds) == {int, float} else hint
        if origin is Literal and None in arguments:
            self.optional = True
            return Literal[tuple(value for value in arguments if value is not None)]
        homogeneous = arguments[1:] == ((...,) if origin is tuple else ())
        if origin in COLLECTIONS and arguments and homogeneous and self.collection is None:
            self.collection = COLLECTIONS[origin]
            return self._unwrap(arguments[0])
        return hint


class ClassSchema(Generic[T]):
    """`attributes` has those of nested classes too, so that a request can be flat."""

    def __init__(self, cls: type[T], prefix: str = "", outer: tuple[type, ...] = ()) -> None:
        self._name, self._prefix = (*outer, cls)[0].__name__, prefix
        self._place = f"{self._name}.{prefix}".rstrip(".")
        if cls in outer:
            raise invalid(self._place, f"{cls.__name__} contains itself, which is not supported")
        self._construct, declared = _inspect(cls)
        self._members: dict[str, Attribute] = {}
        self._nested: dict[str, ClassSchema[Any]] = {}
        self.attributes: list[Attribute] = []
        for name, hint, has_default, metadata in declared:
            place = f"{self._place}.{name}"
            member = Attribute(prefix + name, place, hint, has_default, metadata=metadata)
            self._members[name] = member
            if is_schema(member.kind) and member.collection is None:
                self._nested[name] = ClassSchema(member.kind, f"{member.path}.", (*outer, cls))
                for inner in self._nested[name].attributes:
                    inner.outer_descriptions[:0] = filter(None, [member.description])
                    self.attributes.append(inner)
            else:
                self.attributes.append(member)
        if not self.attributes:
            raise invalid(self._place, "has no attributes; declare each with a type hint")

    def build(self, values: Mapping[str, Any]) -> T:
        """`values` has every attribute's path. None becomes the default, where there is one."""
        arguments = {}
        for name, member in self._members.items():
            if nested := self._nested.get(name):
                # A question is answered even where the state has no such object.
                stated = [it for it in nested.attributes if not it.is_question] or nested.attributes
                found = any(values[it.path] not in (None, []) for it in stated)
                required = not (member.optional or member.has_default)
                value = nested.build(values) if found or required else None
            else:
                value = values[member.path]
            if value is not None or (member.optional and not member.has_default):
                arguments[name] = value
            elif not member.has_default:
                problem = "no value was found; allow None or give it a default"
                raise validation_failed(member.place, problem, values)
        try:
            return self._construct(arguments)
        except ValueError as error:  # Pydantic's ValidationError is one
            problem = f"the answers were refused by its validation: {error}"
            raise validation_failed(self._place, problem, values) from error


def is_schema(value: object) -> bool:
    return isinstance(value, type) and (
        dataclasses.is_dataclass(value) or hasattr(value, "__pydantic_validator__")
    )


_Declared = tuple[str, Any, bool, list[Any]]


def _inspect(cls: type[T]) -> tuple[Callable[[dict[str, Any]], T], Iterable[_Declared]]:
    if not is_schema(cls):
        remedy = "give a dataclass, or a model of Pydantic 2 (the `pydantic` extra)"
        raise invalid(cls.__name__, f"cannot describe a result; {remedy}")
    try:
        if not hasattr(cls, "__pydantic_validator__"):
            return lambda arguments: cls(**arguments), [*_dataclass_attributes(cls)]
        adapter = require("pydantic", "pydantic").TypeAdapter(cls)
        adapter.rebuild()
    except NameError as error:
        remedy = "define the types that it names at the top level of its module"
        raise invalid(cls.__name__, f"{str(error).splitlines()[0]}; {remedy}") from error
    declared = [
        (name, field.annotation, not field.is_required(), [field, *field.metadata])
        for name, field in getattr(cls, "__pydantic_fields__", {}).items()
        if field.init is not False
    ]
    return lambda values: adapter.validate_python(values, by_alias=False, by_name=True), declared


def _dataclass_attributes(cls: Any) -> Iterator[_Declared]:
    hints = typing.get_type_hints(cls, include_extras=True)
    for field in dataclasses.fields(cls):
        if field.init:
            required = field.default is field.default_factory is dataclasses.MISSING
            yield field.name, hints[field.name], not required, [field.metadata.get("description")]


def option_name(value: Any) -> str:
    if isinstance(value, enum.Enum):
        return value.value if isinstance(value.value, str) else value.name
    return str(value)


def validation_failed(place: str, problem: str, values: Mapping[str, Any]) -> SystemOneError:
    detail = {"place": place, "values": dict(values)}
    return SystemOneError("VALIDATION_FAILED", f"{place}: {problem}", detail=detail, status=422)
