"""The faults. Each is injected, lasts while more events arrive, and is then removed."""

import asyncio
import resource
import signal
from functools import partial

from redis import ResponseError

from testkit.chaos.trial import STREAM_KEY, Fault, Trial
from testkit.harness import wait_until
from testkit.servers.redis_groups import RedisCluster, SentinelRedis, wait_until_replicated


async def kill_worker(trial: Trial) -> None:
    await trial.send_events()
    trial.replace_worker(trial.choose_worker())


async def terminate_worker(trial: Trial) -> None:
    await trial.send_events()
    worker = trial.choose_worker()
    await trial.stop_worker(worker)
    trial.replace_worker(worker)


async def suspend_worker(trial: Trial) -> None:
    """Suspend a worker until a successor has taken over, then resume it as a zombie."""
    zombie = trial.choose_worker()
    await trial.send_events()
    zombie.popen.send_signal(signal.SIGSTOP)
    trial.start_worker()
    await trial.send_events()
    await trial.wait_until_caught_up()
    zombie.popen.send_signal(signal.SIGCONT)
    await trial.send_events()
    await asyncio.sleep(0.5)
    await trial.stop_worker(zombie)
    trial.workers.remove(zombie)


async def start_duplicate_worker(trial: Trial) -> None:
    first, second = trial.choose_worker(), trial.start_worker()
    await trial.wait_until_joined(second)
    await trial.send_events()
    await trial.wait_until_caught_up()
    await trial.send_events()
    await trial.stop_worker(first)
    trial.workers.remove(first)


def _try_save(server) -> bool:
    """Redis refuses to save while it writes a snapshot for a replica."""
    try:
        return server.create_client().save()
    except ResponseError:
        return False


async def restart_redis(trial: Trial) -> None:
    server = trial.find_store_primary()
    await trial.send_events()
    await wait_until(partial(_try_save, server), description="Redis to save")
    server.kill()
    await trial.send_events()
    await asyncio.to_thread(server.start)


async def roll_back_redis(trial: Trial) -> None:
    server = trial.find_store_primary()
    await wait_until(partial(_try_save, server), description="Redis to save")
    await trial.send_events()
    await trial.wait_until_caught_up()
    await trial.send_events()
    await asyncio.to_thread(server.restart)


async def fill_redis(trial: Trial) -> None:
    server = trial.find_store_primary()
    await trial.send_events()
    server.create_client().config_set("maxmemory", 1)
    await trial.send_events()
    await asyncio.sleep(trial.rng.uniform(0.3, 1))
    server.create_client().config_set("maxmemory", 0)


async def pause_redis(trial: Trial) -> None:
    """The pause exceeds the client's timeout, so a commit is retried after it has been applied."""
    server = trial.find_store_primary()
    await trial.send_events()
    server.pause()
    await trial.send_events()
    await asyncio.sleep(6)
    server.resume()


async def restart_broker(trial: Trial) -> None:
    await trial.send_events()
    await asyncio.to_thread((await trial.choose_broker()).restart)


async def pause_broker(trial: Trial) -> None:
    broker = await trial.choose_broker()
    await trial.send_events()
    broker.pause()
    await asyncio.sleep(trial.rng.uniform(0.5, 2))
    broker.resume()


async def fill_disk(trial: Trial) -> None:
    """A limit on file size makes the next write partial and fail, as a full disk does."""
    limit = trial.output_file.stat().st_size + int(trial.rng.integers(1, 5000))
    for worker in trial.workers:
        resource.prlimit(worker.popen.pid, resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    await trial.send_events()
    await asyncio.sleep(trial.rng.uniform(0.3, 1))
    for worker in trial.workers:
        resource.prlimit(worker.popen.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)


async def fail_over_sentinel(trial: Trial) -> None:
    """The promoted replica is behind. Half the time the old primary survives, and still accepts writes."""
    group = trial.get_redis_service(SentinelRedis)
    await asyncio.to_thread(wait_until_replicated, group.primary, group.replica)
    group.stop_replication()
    await trial.send_events()
    await trial.wait_until_caught_up()
    await asyncio.to_thread(group.fail_over, kill_primary=trial.rng.random() < 0.5)
    await trial.send_events()
    await asyncio.to_thread(group.attach_replica)


async def migrate_slot(trial: Trial) -> None:
    """Events arrive while the slot of the model, or of its assignments, is split between two nodes."""
    steps = trial.get_redis_service(RedisCluster).migrate_slot(STREAM_KEY)
    next(steps)
    await trial.send_events()
    next(steps)
    await trial.send_events()
    await asyncio.sleep(trial.rng.uniform(0, 1.5))
    list(steps)


async def change_kafka_leaders(trial: Trial) -> None:
    for topic in (trial.topic, trial.output_topic):
        await asyncio.gather(trial.send_events(), trial.kafka.change_leaders(topic))


async def interrupt_registry(trial: Trial) -> None:
    """Events arrive under a new schema while the registry is dead, or answers 503."""
    registry = trial.registry
    trial.avro_encoder.register_version()
    if trial.rng.random() < 0.5:
        registry.kill()
    else:
        registry.fail_with(503)
    await trial.send_events()
    await asyncio.sleep(trial.rng.uniform(0.5, 2))
    registry.fail_with(None)
    await asyncio.to_thread(registry.start)


# The relative frequency of each fault. Slow ones are the rarest.
FAULTS: dict[Fault, int] = {
    kill_worker: 7,
    roll_back_redis: 7,
    restart_redis: 6,
    fill_redis: 6,
    fill_disk: 5,
    terminate_worker: 2,
    suspend_worker: 2,
    pause_broker: 2,
    start_duplicate_worker: 1,
    pause_redis: 1,
    restart_broker: 1,
}
# These need Sentinel, a Redis Cluster, several brokers and a schema registry.
DISTRIBUTED_FAULTS: dict[Fault, int] = {
    fail_over_sentinel: 5,
    migrate_slot: 5,
    change_kafka_leaders: 5,
    interrupt_registry: 5,
}
