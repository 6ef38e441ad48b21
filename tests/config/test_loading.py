import pytest

from systemone.config.loading import leaves, load_settings
from systemone.config.settings import Settings
from systemone.protocol.errors import SetupError
from tests.servers import ROOT


@pytest.fixture
def load(tmp_path):
    def load(text, flags=None, encoding="utf-8"):
        (tmp_path / "settings.yaml").write_bytes(text.encode(encoding))
        return load_settings(tmp_path / "settings.yaml", flags)

    return load


def test_variables_beat_the_file_and_flags_beat_both(load, monkeypatch):
    monkeypatch.setenv("SYSTEMONE_SERVER_PORT", "2")
    monkeypatch.setenv("SYSTEMONE_SERVER_HOST", "variable")
    text = "server: {port: 1, host: file, root_path: file}"
    server = load(text, {"server.port": 3, "server.host": None}).server
    assert (server.root_path, server.host, server.port) == ("file", "variable", 3)


def test_an_empty_file_or_section_keeps_the_defaults(load):
    assert load("") == load("# nothing\nserver:\n  port:\nlog:\n") == Settings()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_people_type_it(load, encoding):
    text = (
        "Server:\r\n  PORT: '9'\r\n  allowed-hosts: a, b\r\n"
        "backend: {engine: vLLM, deterministic: 'Yes'}\r\nmodel: smolvlm-256m\r\n"
    )
    settings = load(text, encoding=encoding)
    assert (settings.server.port, settings.server.allowed_hosts) == (9, ["a", "b"])
    assert (settings.backend.engine, settings.backend.deterministic) == ("vllm", True)
    assert settings.model == ["smolvlm-256m"]


def test_paths_are_relative_to_the_file(load, tmp_path):
    (tmp_path / "mine").mkdir()
    settings = load("catalog: models.yaml\nmodel: [mine, owner/name]")
    assert settings.catalog == str(tmp_path / "models.yaml")
    assert settings.model == [str(tmp_path / "mine"), "owner/name"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("server: {prot: 1}", "server.prot: is unknown; did you mean `port`"),
        ("port: 1", "write `port:` indented under `server:`"),
        ("server: {port: many}", "server.port: expected `int"),
        ("server: {port: 70000}", "server.port: expected `int` <= 65535"),
        ("request: {max_questions: 1025}", "request.max_questions: expected `int` <= 1024"),
        ("backend: {engine: tgi}", "use one of: auto, transformers, vllm"),
        ("log: {level: info}\nlog: {format: json}", "`log` is given twice"),
        ("server:\n\tport: 1", "is not valid YAML"),
        ("- a", "expected `name: value` lines"),
    ],
)
def test_a_wrong_setting_is_named_with_its_remedy(load, text, message):
    with pytest.raises(SetupError, match=r"settings\.yaml") as caught:
        load(text)
    assert message in str(caught.value)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(SetupError, match=r"none\.yaml: cannot be read"):
        load_settings(tmp_path / "none.yaml")


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("SYSTEMONE_SERVER_PROT", "1", "did you mean `SYSTEMONE_SERVER_PORT`"),
        ("SYSTEMONE_SERVER_PORT", "x", "SYSTEMONE_SERVER_PORT: server.port: expected `int"),
        (
            "SYSTEMONE_BACKEND_ENGINE_ARGS",
            "{a",
            "SYSTEMONE_BACKEND_ENGINE_ARGS, line 1: is not valid YAML",
        ),
    ],
)
def test_a_wrong_variable_is_named(monkeypatch, name, value, message):
    monkeypatch.setenv(name, value)
    with pytest.raises(SetupError) as caught:
        load_settings()
    assert message in str(caught.value)


def test_an_ipv6_address_and_a_map_can_be_variables(monkeypatch):
    monkeypatch.setenv("SYSTEMONE_SERVER_HOST", "::1")
    monkeypatch.setenv("SYSTEMONE_BACKEND_ENGINE_ARGS", '{"max_num_seqs": 8}')
    settings = load_settings()
    assert (settings.server.host, settings.backend.engine_args) == ("::1", {"max_num_seqs": 8})


def test_what_kubernetes_sets_for_a_service_is_no_setting(monkeypatch):
    monkeypatch.setenv("SYSTEMONE_PORT", "tcp://127.0.0.1:8000")
    monkeypatch.setenv("SYSTEMONE_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("SYSTEMONE_PORT_8000_TCP_PROTO", "tcp")
    assert load_settings() == Settings()


def test_every_setting_is_in_the_manual():
    manual = (ROOT / "docs/reference/configuration.md").read_text()
    assert [name for name, _ in leaves() if f"`{name}`" not in manual] == []


def test_a_no_break_space_counts_as_a_space_except_inside_a_value(load):
    text = "model:~a~\nserver:\n~~port:~9~# pasted\n~~root_path: '/a:~b'\n~~host: c~d\n"
    settings = load(text.replace("~", "\u00a0"))
    assert (settings.model, settings.server.port) == (["a"], 9)
    assert (settings.server.root_path, settings.server.host) == ("/a:\u00a0b", "c\u00a0d")


@pytest.mark.parametrize("level", ["[{0}]", "{{<<: [{0}]}}"])
def test_aliases_that_expand_to_gigabytes_are_refused(load, level):
    lines = [f"a{n}: &a{n} " + level.format(f"*a{n - 1}, " * 9) for n in range(1, 12)]
    with pytest.raises(SetupError, match="with its aliases, it is over 16 MiB"):
        load("\n".join(["a0: &a0 {k: v}", *lines]))
    with pytest.raises(SetupError, match="an alias contains itself"):
        load("model: &a [*a]")
