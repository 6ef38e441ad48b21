import pytest

from systemone.config.catalog import Entry, Source, load_catalog
from systemone.protocol.errors import SetupError
from tests.servers import ROOT


@pytest.fixture
def own(tmp_path):
    def own(text):
        (tmp_path / "models.yaml").write_text(text)
        return load_catalog(str(tmp_path / "models.yaml"))

    return own


def test_the_defaults_are_pinned_to_a_commit():
    catalog = load_catalog()
    assert catalog.default(gpu=True).source.hub == "Qwen/Qwen3-4B-Instruct-2507"
    assert catalog.default(gpu=False).source.hub == "MoritzLaurer/deberta-v3-base-zeroshot-v2.0"
    assert {len(entry.source.revision) for entry in catalog.models} == {40}


@pytest.mark.parametrize("name", ["qwen3-4b-instruct", "Qwen3-4B", "Qwen/Qwen3-4B-Instruct-2507"])
def test_a_name_an_alias_and_a_hub_id_find_the_entry(name):
    assert load_catalog().find(name).name == "Qwen3-4B-Instruct"


def test_any_hub_id_or_folder_is_a_model(tmp_path):
    catalog = load_catalog()
    assert catalog.find("owner/name@v2").source == Source(hub="owner/name", revision="v2")
    assert catalog.find(str(tmp_path)).source == Source(folder=str(tmp_path))


def test_a_misspelt_name_gets_the_nearest():
    with pytest.raises(SetupError, match="did you mean `SmolVLM-500M-Instruct`"):
        load_catalog().find("SmolVLM-500-Instruct")


def test_a_users_catalog_adds_to_the_built_in_one(own, tmp_path):
    catalog = own("defaults: {cpu: mine}\nmodels: [{name: Mine, source: {folder: weights}}]")
    assert catalog.default(gpu=False).source.folder == str(tmp_path / "weights")
    assert catalog.default(gpu=True).name == "Qwen3-4B-Instruct"


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("source: {}", "either `hub` or `folder`"),
        ("source: {hub: a/b}, temprature: 2", "did you mean `temperature`"),
        ("source: {hub: a/b}, temperature: {choise: 2}", "did you mean `choice`"),
        ("source: {hub: a/b}, release_date: 3/4/2025", "write `3/4/2025` as YYYY-MM-DD"),
        ("source: {hub: a/b}, prompt: {state: none}", "`state` must hold {state}"),
        ("source: {hub: a/b}}, {name: b, aliases: [A], source: {hub: a/b}", "`a` names two"),
    ],
)
def test_a_wrong_entry_is_named_with_its_remedy(own, entry, message):
    with pytest.raises(SetupError) as caught:
        own(f"models: [{{name: a, {entry}}}]")
    assert message in str(caught.value)


def test_every_entry_has_a_licence_a_size_and_a_place_in_the_docs():
    page = (ROOT / "docs/reference/models.md").read_text()
    for entry in load_catalog().models:
        assert entry.licence
        assert entry.weights_gb
        assert entry.name in page
    assert all(f"`{key}`" in page for key in Entry.__struct_fields__)
