import asyncio

import pytest

from drumlin.service.api import result_cache
from drumlin.service.api.result_cache import MAX_STALENESS_SECONDS, ResultCache


@pytest.fixture
def get_result(monkeypatch):
    """Every result counts as slow, may be refreshed at once, and is its commit's time."""
    monkeypatch.setattr(result_cache, "MAX_WAIT_SECONDS", -1.0)
    monkeypatch.setattr(result_cache, "MAX_REFRESH_DUTY_CYCLE", float("inf"))
    cache = ResultCache()

    async def get_result(commit_time, *, allows_stale=True, error=None):
        async def compute_result():
            get_result.computation_count += 1
            if error:
                raise error
            return commit_time

        return await cache.get_result("key", commit_time, compute_result, allows_stale=allows_stale)

    get_result.computation_count = 0
    return get_result


async def test_concurrent_requests_share_one_computation(get_result):
    assert await asyncio.gather(get_result(1.0), get_result(1.0)) == [1.0, 1.0]
    assert (await get_result(1.0), get_result.computation_count) == (1.0, 1)


async def test_recent_result_is_served_while_it_is_refreshed(get_result):
    assert [await get_result(1.0), await get_result(2.0)] == [1.0, 1.0]
    await asyncio.sleep(0)
    assert await get_result(2.0) == 2.0


@pytest.mark.parametrize(
    ("commit_time", "allows_stale"), [(2.0, False), (2.0 + MAX_STALENESS_SECONDS, True), (0.5, True)]
)
async def test_stopped_old_or_rolled_back_model_gets_current_result(get_result, commit_time, allows_stale):
    await get_result(1.0)
    assert await get_result(commit_time, allows_stale=allows_stale) == commit_time


async def test_failure_is_not_cached(get_result):
    with pytest.raises(OSError, match="store"):
        await get_result(1.0, error=OSError("store"))
    assert await get_result(1.0) == 1.0
