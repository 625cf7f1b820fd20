"""A short run of the fault harness, and proof that it notices a commit that is not atomic."""

from testkit.chaos import faults
from testkit.chaos.trial import Trial
from testkit.servers.redis_groups import RedisCluster, SentinelRedis
from testkit.servers.schema_registry import SchemaRegistry


def discard_progress(line):
    pass


async def test_nothing_is_lost_under_faults(kafka, redis_server, tmp_path):
    selected_faults = [
        faults.kill_worker,
        faults.roll_back_redis,
        faults.fill_redis,
        faults.fill_disk,
        faults.suspend_worker,
    ]
    audit = await Trial(kafka, redis_server, tmp_path, seed=1, partitions=1, workers=1).run_faults(
        selected_faults, 40_000, discard_progress
    )
    assert audit.passed, audit
    assert audit.state_identical


async def test_harness_detects_non_atomic_commit(kafka, redis_server, tmp_path):
    async def kill_during_commit(trial):
        await trial.send_events()
        await trial.wait_until_caught_up()
        trial.replace_worker(trial.choose_worker())

    trial = Trial(kafka, redis_server, tmp_path, seed=1, partitions=2, workers=1, non_atomic=True)
    audit = await trial.run_faults([kill_during_commit], 5000, discard_progress)
    assert audit.lost and audit.missing_from_kafka and not audit.passed


async def test_nothing_is_lost_under_failover_migration_and_registry_outage(kafka, start_server, tmp_path):
    trial = Trial(
        kafka,
        start_server(SentinelRedis),
        tmp_path,
        seed=1,
        partitions=2,
        workers=1,
        stream_redis=start_server(RedisCluster),
        registry=start_server(SchemaRegistry),
    )
    selected_faults = [faults.fail_over_sentinel, faults.migrate_slot, faults.interrupt_registry]
    audit = await trial.run_faults(selected_faults, 10_000, discard_progress)
    assert audit.passed and audit.missing_from_stream == 0, audit
