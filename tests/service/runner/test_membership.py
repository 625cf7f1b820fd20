import threading
import time

from drumlin.service.adapters.stores import open_store
from drumlin.service.core.engine import Engine
from drumlin.service.storage.heartbeats import HEARTBEAT_TIMEOUT_SECONDS
from drumlin.service.storage.repository import ModelRepository
from testkit.harness import wait_until
from tests.service.support import generate_blobs, start_worker, write_lines

BLOCK_TIMEOUT_SECONDS = 60


async def test_worker_is_starting_while_its_first_batch_blocks_commits(redis_server, tmp_path, monkeypatch):
    blocked_times, may_continue, learn = [], threading.Event(), Engine.learn

    def learn_after_compiling(*arguments):
        blocked_times.append(time.time())
        may_continue.wait(BLOCK_TIMEOUT_SECONDS)
        return learn(*arguments)

    async def has_later_heartbeat():
        # A heartbeat from before the block has expired by this time.
        return (
            blocked_times
            and (await repository.get_activity("m", blocked_times[0] + HEARTBEAT_TIMEOUT_SECONDS)).state
            == "starting"
        )

    monkeypatch.setattr(Engine, "learn", learn_after_compiling)
    repository = ModelRepository(await open_store(redis_server.url))
    async with start_worker(write_lines(tmp_path / "m.jsonl", generate_blobs(100)), redis_server.url):
        try:
            await wait_until(has_later_heartbeat, description="a heartbeat without a commit")
            assert (await repository.list_runs(), await repository.list_names()) == (["m"], [])
        finally:
            may_continue.set()
    assert (await repository.get_activity("m", time.time())).state == "stopped"
    await repository.store.close()
