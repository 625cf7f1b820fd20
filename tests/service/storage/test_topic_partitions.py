import asyncio

from drumlin.service.adapters.stores import open_store
from drumlin.service.core.records import TopicPartition
from drumlin.service.storage.topic_partitions import read_topic_partitions, register_partitions


async def test_concurrent_registrations_agree_and_ids_never_change(redis_server):
    store = await open_store(redis_server.url)
    views = [
        [TopicPartition(topic, index) for topic in topics for index in range(6)]
        for topics in ("b", "ab", "cb")
    ]
    results = await asyncio.gather(*(register_partitions(store, "m", view) for view in views))
    registered = await read_topic_partitions(store, "m")
    await store.close()
    assert sorted(registered) == sorted(set().union(*views))
    for view, result in zip(views, results, strict=True):
        assert set(view) <= set(result)
        assert result == registered[: len(result)]
