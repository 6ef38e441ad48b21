import math

import pytest

from systemone import SystemOne
from tests.servers import FakeServer
from tests.tasks.extract.fakes import WritingEngine


def by_words(prompt, labels):
    """Picks the option, or says yes to the question, that has a word of the state in capitals."""
    lines = prompt.splitlines()
    words = {it.lower() for it in prompt.split() if it.isupper() and it.isalpha() and len(it) > 2}
    options = {line[0]: line[3:] for line in lines if line[1:3] == ". "}
    if options["A"] == "Yes":
        question = "".join(line for line in lines if line.endswith("?")).lower()
        picked = "A" if any(word in question for word in words) else "B"
    else:
        found = (key for key, text in options.items() if any(it in text.lower() for it in words))
        picked = next(found, list(options)[-1])
    return [math.log(0.01 + (label.strip() == picked)) for label in labels]


@pytest.fixture(scope="package")
def word_server(tmp_path_factory):
    server = FakeServer({"data_dir": str(tmp_path_factory.mktemp("data"))}, WritingEngine)
    with SystemOne(url=server.url) as one:
        yield server, one
    server.close()


@pytest.fixture
def engine(word_server):
    """The engine behind `one`, as new for each test."""
    engine = word_server[0].engine
    engine.__init__(engine.chat)
    engine.logprobs = by_words
    return engine


@pytest.fixture
def one(word_server, engine):
    return word_server[1]
