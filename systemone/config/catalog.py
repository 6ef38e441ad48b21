"""The models that `--model` can name: `models.yaml`, a user's own catalog, hub ids and folders."""

import datetime
import re
from pathlib import Path
from string import Formatter
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field, structs

from systemone.config.settings import BackendSettings, Count, Layout, Orders, QuestionCount
from systemone.config.yaml_files import convert, read_yaml
from systemone.protocol.errors import SetupError
from systemone.protocol.messages import suggest
from systemone.protocol.schema import MAX_LEVELS, MAX_OPTIONS, Choice, Noul, Question, ShortlistSize

HUB_ID = re.compile(r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>[\w./-]+))?")

Temperature = Annotated[float, Meta(gt=0, le=1000)]


class Source(Struct, frozen=True, omit_defaults=True):
    hub: str | None = None
    revision: str = "main"
    folder: str | None = None
    # Its name at `backend.url`, for a model of which there are no files.
    remote: str | None = None

    def __post_init__(self) -> None:
        if [self.hub, self.folder, self.remote].count(None) != 2:
            raise ValueError("give either `hub` or `folder`, or else `remote`")


class PromptFormat(Struct, frozen=True, omit_defaults=True):
    """A whole prompt under `template`, or the shorthand keys. See docs/reference/prompts.md."""

    system: str | None = None
    image: str = "Image {number}: "
    state: str = "{state}\n\n"
    question: str = "Question: {instructions}\n"
    options: str = "Choices:\n{options}\n"
    option: str = "{label}. {text}"
    closing: str = "Answer with the letter."
    reply: str = "Answer:"
    layout: Layout = "state_first"
    chat_template: str | None = None
    # A template or its file. `auto` is the checkpoint's own, unless a shorthand key is given.
    template: dict[str, Any] | str = "auto"
    wording: dict[str, str] = {}

    def __hash__(self) -> int:
        return hash(self.shorthand)

    @property
    def shorthand(self) -> tuple[Any, ...]:
        """The values of the keys up to `chat_template`, as stored fingerprints hash them."""
        return structs.astuple(self)[: self.__struct_fields__.index("template")]

    @property
    def is_default(self) -> bool:
        return self == PromptFormat(layout=self.layout, wording=self.wording)

    @property
    def template_file(self) -> str | None:
        is_file = isinstance(self.template, str) and self.template not in ("auto", "none")
        return str(self.template) if is_file else None

    def __post_init__(self) -> None:
        for part, wanted in PLACEHOLDERS.items():
            found = {name for _, name, _, _ in Formatter().parse(getattr(self, part))}
            if found - {None} != wanted:
                names = " and ".join(f"{{{name}}}" for name in sorted(wanted))
                raise ValueError(f"`{part}` must hold {names}; write other braces twice")


PLACEHOLDERS = {
    "image": {"number"},
    "state": {"state"},
    "question": {"instructions"},
    "options": {"options"},
    "option": {"label", "text"},
}


class LimitOverrides(Struct, frozen=True, omit_defaults=True):
    """A model's own limits. None means the server's setting."""

    body_bytes: Count | None = None
    text_bytes: Count | None = None
    questions: QuestionCount | None = None
    choice_options: Annotated[int, Meta(ge=1, le=MAX_OPTIONS)] | None = None
    score_levels: Annotated[int, Meta(ge=2, le=MAX_LEVELS)] | None = None
    images: Annotated[int, Meta(ge=0)] | None = None
    image_bytes: Count | None = None
    image_pixels: Count | None = None
    context_tokens: Count | None = None


class Price(Struct, frozen=True, omit_defaults=True):
    credits_per_block: Annotated[int, Meta(ge=0)] = 1
    bytes_per_block: Count = 65_536


class EncoderOptions(Struct, frozen=True, omit_defaults=True):
    # Goes before every text. None: the model's own prompt, if its files name one.
    prefix: str | None = None


class DefaultShortlist(Struct, frozen=True, omit_defaults=True):
    """A choice with more options than `above` is narrowed to `size`, unless it says otherwise."""

    above: Annotated[int, Meta(ge=1, le=MAX_OPTIONS)]
    size: ShortlistSize
    # Divides the combined logits of the encoder and the model.
    temperature: Temperature = 1.0


class TemperatureByType(Struct, frozen=True, omit_defaults=True):
    noul: Temperature = 1.0
    choice: Temperature = 1.0
    score: Temperature = 1.0


class Entry(Struct, frozen=True, omit_defaults=True):
    name: Annotated[str, Meta(min_length=1, max_length=128)]
    source: Source
    aliases: list[str] = []
    description: str = ""
    licence: str | None = None
    # The size of the download. `systemone models` uses it while the model is not on disk.
    weights_gb: Annotated[float, Meta(gt=0)] | None = None
    release_date: datetime.date = datetime.date(1970, 1, 1)
    # None: detected from the checkpoint.
    inputs: list[Literal["text", "image"]] | None = None
    tasks: Annotated[list[Literal["decide", "extract", "rerank"]], Meta(min_length=1)] = field(
        default_factory=lambda: ["decide", "extract"]
    )
    limits: LimitOverrides = LimitOverrides()
    pricing: Price = Price()
    prompt: PromptFormat = PromptFormat()
    temperature: Temperature | TemperatureByType = 1.0
    # Files; in a catalog, relative to it.
    calibration: list[str] = []
    image_options: dict[str, Any] = {}
    engine_args: dict[str, Any] = {}
    # These two apply to a question that has no calibration, which would cancel the bias itself.
    orders: Orders = 1
    shortlist: DefaultShortlist | None = None
    # The model that takes, under this one's name, the images and the tasks that this one cannot.
    delegate: str | None = None
    # How much the model's log-probabilities count beside the encoder's logits in a shortlist.
    shortlist_weight: Annotated[float, Meta(ge=0, le=100)] = 0.5
    # Set for any kind of encoder, which is otherwise recognised by its files.
    encoder: EncoderOptions | None = None

    @property
    def names(self) -> set[str]:
        """The names that select this model, in lower case."""
        return {name.lower() for name in (self.name, *self.aliases, self.source.hub or self.name)}

    def temperature_for(self, kind: type[Question]) -> float:
        if not isinstance(own := self.temperature, TemperatureByType):
            return own
        return own.noul if kind is Noul else own.choice if kind is Choice else own.score


class Defaults(Struct, frozen=True):
    gpu: str | None = None
    cpu: str | None = None
    encoder: str | None = None
    # What `train` tries beside it: on English, on other languages, and on images.
    second_encoder: str | None = None
    multilingual_encoder: str | None = None
    image_encoder: str | None = None


class Catalog(Struct, frozen=True):
    models: list[Entry]
    defaults: Defaults = Defaults()

    def default(self, *, gpu: bool) -> Entry:
        return self.find(str(self.defaults.gpu if gpu else self.defaults.cpu))

    def shortlist_encoder(self, backend: BackendSettings) -> Entry:
        return self.find(backend.shortlist_encoder or str(self.defaults.encoder))

    def find(self, model: str, *, remote: bool = False) -> Entry:
        """The entry for a catalog name, an alias, a folder, or a hub id with any `@revision`.

        With `remote`, any other name is that of a model on the back end.
        """
        wanted = model.lower()
        named = [entry for entry in self.models if entry.name.lower() == wanted]
        if found := named or [entry for entry in self.models if wanted in entry.names]:
            return found[0]
        if (folder := Path(model).expanduser()).is_dir():
            return Entry(name=folder.resolve().name, source=Source(folder=str(folder.resolve())))
        if hub := HUB_ID.fullmatch(model):
            source = Source(hub=hub["repository"], revision=hub["revision"] or "main")
            listed = [entry for entry in self.models if entry.source.hub == source.hub]
            if listed:
                return structs.replace(listed[0], source=source)
            return Entry(name=hub["repository"].partition("/")[2], source=source)
        if remote:
            return Entry(name=model, source=Source(remote=model))
        raise SetupError(
            f"model: `{model}` is not in the catalog, nor a folder, nor a hub id (owner/name); "
            + suggest(model, [entry.name for entry in self.models])
        )


def load_catalog(user_catalog: str | None = None) -> Catalog:
    """The built-in catalog, with the user's entries added or replacing those of the same name."""
    package = Path(__file__).parents[1]
    packed = package / "models.yaml"
    built_in = _read(packed if packed.exists() else package.parent / "models.yaml")
    if user_catalog is None:
        return built_in
    added = _read(Path(user_catalog).expanduser())
    replaced = {entry.name.lower() for entry in added.models}
    return Catalog(
        models=added.models + [e for e in built_in.models if e.name.lower() not in replaced],
        defaults=structs.replace(
            built_in.defaults, **{k: v for k, v in structs.asdict(added.defaults).items() if v}
        ),
    )


def _read(path: Path) -> Catalog:
    tree = read_yaml(path, Catalog)
    catalog = convert(tree, Catalog, str(path))
    for index, entry in enumerate(catalog.models):
        written = tree["models"][index].get("prompt", {}).keys() - {"layout", "template", "wording"}
        if written and entry.prompt.is_default:  # it wins even where it repeats the defaults
            catalog.models[index] = structs.replace(
                entry, prompt=structs.replace(entry.prompt, template="none")
            )
    names = [name.lower() for entry in catalog.models for name in {entry.name, *entry.aliases}]
    if repeated := {name for name in names if names.count(name) > 1}:
        raise SetupError(f"{path}: `{min(repeated)}` names two models; rename one")
    return structs.replace(
        catalog, models=[_resolve_paths(path, entry) for entry in catalog.models]
    )


def _resolve_paths(catalog: Path, entry: Entry) -> Entry:
    def absolute(path: str) -> str:
        return str(catalog.absolute().parent / Path(path).expanduser())

    if file := entry.prompt.template_file:
        entry = structs.replace(
            entry, prompt=structs.replace(entry.prompt, template=absolute(file))
        )
    source = Source(folder=absolute(entry.source.folder)) if entry.source.folder else entry.source
    return structs.replace(entry, source=source, calibration=list(map(absolute, entry.calibration)))
