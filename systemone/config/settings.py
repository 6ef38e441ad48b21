"""The tree of settings. `loading.py` fills it, and the configuration reference explains it."""

from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Meta, Struct, field

from systemone.protocol.schema import MAX_OPTIONS, MAX_QUESTIONS

MIB = 1 << 20

Count: TypeAlias = Annotated[int, Meta(ge=1)]
Seconds: TypeAlias = Annotated[float, Meta(gt=0, le=86_400)]
QuestionCount: TypeAlias = Annotated[int, Meta(ge=1, le=MAX_QUESTIONS)]
EngineName: TypeAlias = Literal["auto", "vllm", "transformers"]
# 0 turns the default shortlist of a catalog entry off.
ShortlistSetting: TypeAlias = Annotated[int, Meta(ge=0, le=MAX_OPTIONS)]
Orders: TypeAlias = Annotated[int, Meta(ge=1, le=16)]
Layout: TypeAlias = Literal["state_first", "auto"]
Dtype: TypeAlias = Literal["auto", "bfloat16", "float16", "float32"]


class ServerSettings(Struct, frozen=True):
    host: Annotated[str, Meta(min_length=1)] = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65_535)] = 8000
    allowed_origins: list[str] = []
    allowed_hosts: list[str] = []
    root_path: str = ""
    # Addresses and networks whose X-Forwarded-For and X-Forwarded-Proto are believed.
    trusted_proxies: list[str] = field(default_factory=lambda: ["127.0.0.1", "::1"])
    ssl_certfile: str | None = None
    ssl_keyfile: str | None = None
    # The SDKs reuse a connection that has been idle for 30 seconds.
    keep_alive_seconds: Count = 75
    upload_timeout_seconds: Seconds = 30
    max_buffered_bytes: Count = 512 * MIB
    shutdown_seconds: Seconds = 20


class RequestSettings(Struct, frozen=True):
    unknown_model: Literal["default", "refuse"] = "default"
    unknown_keys: Literal["refuse", "ignore"] = "refuse"
    near_miss: Literal["flag", "refuse"] = "refuse"
    total_timeout_seconds: Seconds = 60
    max_questions: QuestionCount = MAX_QUESTIONS
    max_body_bytes: Count = 32 * MIB
    max_text_bytes: Count = MIB
    max_batch_items: Annotated[int, Meta(ge=1, le=1_000)] = 1_000
    max_batch_bytes: Count = 8 * MIB


class MultimodalSettings(Struct, frozen=True):
    max_images: Annotated[int, Meta(ge=0)] = 4
    max_image_bytes: Count = 5 * MIB
    max_image_pixels: Count = 64_000_000
    max_queued_pixels: Count = 256_000_000
    allow_remote_urls: bool = False
    allowed_hosts: list[str] = []
    fetch_timeout_seconds: Seconds = 10


class BackendSettings(Struct, frozen=True):
    # An OpenAI-compatible server, which runs the language models in place of this process.
    url: str | None = None
    api_key: str | None = None
    engine: EngineName = "auto"
    dtype: Dtype = "auto"
    timeout_seconds: Seconds = 30
    stall_seconds: Seconds = 20
    max_concurrency: Count | None = None
    max_queued_tokens: Count | None = None
    deterministic: bool = False
    # For these three, None means the catalog entry's.
    layout: Layout | None = None
    orders: Orders | None = None
    shortlist: ShortlistSetting | None = None
    # None: the catalog's default encoder, loaded when a request first needs it.
    shortlist_encoder: str | None = None
    engine_args: dict[str, Any] = {}
    # Replaces sentences of a prompt template, by name.
    wording: dict[str, str] = {}
    allow_unsupported_checkpoint: bool = False

    def __post_init__(self) -> None:
        if self.shortlist == 1:
            raise ValueError("`shortlist` is 2 or more, or 0 for none")


class AccountSettings(Struct, frozen=True):
    max_replay_bytes: Count = 256 * MIB
    history_days: Annotated[int, Meta(ge=1, le=36_500)] = 90


class FeedbackSettings(Struct, frozen=True):
    record: bool = True
    store_states: bool = False
    # None: 30 for unlabelled decisions, and labelled ones stay.
    retention_days: Annotated[float, Meta(gt=0, le=36_500)] | None = None
    max_bytes: Annotated[int, Meta(ge=MIB)] = 1024 * MIB
    audit_rate: Annotated[float, Meta(ge=0, le=1)] = 0.01
    suspend_on_alarm: bool = True
    reviewers_see_all: bool = False


class DriftSettings(Struct, frozen=True):
    window: Annotated[int, Meta(ge=100, le=100_000)] = 1000


class LogSettings(Struct, frozen=True):
    format: Literal["auto", "text", "json"] = "auto"
    level: Literal["debug", "info", "warning", "error"] = "info"
    requests: bool = True


class Settings(Struct, frozen=True):
    model: list[str] = []
    catalog: str | None = None
    bundle: str | None = None
    calibration: list[str] = []
    classifier: list[str] = []
    # None: under the XDG data folder.
    data_dir: str | None = None
    # None: SQLite files in the data folder.
    database_url: str | None = None
    server: ServerSettings = ServerSettings()
    request: RequestSettings = RequestSettings()
    multimodal: MultimodalSettings = MultimodalSettings()
    backend: BackendSettings = BackendSettings()
    accounts: AccountSettings = AccountSettings()
    feedback: FeedbackSettings = FeedbackSettings()
    drift: DriftSettings = DriftSettings()
    log: LogSettings = LogSettings()
