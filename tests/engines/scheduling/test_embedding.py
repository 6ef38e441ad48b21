import asyncio

import pytest

from systemone.config.catalog import load_catalog
from systemone.config.settings import Settings
from systemone.engines.scheduling.embedding import EmbeddingScheduler
from systemone.engines.scheduling.workers import WorkerPool
from systemone.protocol.context import RequestContext
from tests.fake_encoder import fake_encoder


@pytest.mark.parametrize(
    ("model", "tokens_a_second", "size"),
    [("minilm", 6_000, 9_000), ("minilm", 500, 4_096), ("ms-marco", 500, 15_000)],
)
def test_a_classifiers_queue_holds_little_more_than_a_second(model, tokens_a_second, size):
    scheduler = EmbeddingScheduler(
        fake_encoder(load_catalog().find(model)), Settings(), WorkerPool()
    )
    scheduler.throughput.tokens_in = lambda seconds: seconds * tokens_a_second
    scheduler.admit(1, RequestContext())
    assert scheduler.tokens.size == size


def test_an_encoder_takes_accounts_in_turn():
    encoder = fake_encoder(load_catalog().find("minilm"))

    async def main():
        contexts = [RequestContext(account=it) for it in (1, 1, 1, 1, 2, 2)]
        await asyncio.gather(*(encoder.embed([[it.account] * 200], it) for it in contexts))

    asyncio.run(main())
    assert [batch[0][0] for batch in encoder.session.batches] == [1, 2, 1, 2, 1, 1]
