"""Inject faults into `drumlin run` on real Kafka and Redis, and check that nothing is lost."""

import argparse
import asyncio
import itertools
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np

from testkit.chaos.faults import DISTRIBUTED_FAULTS, FAULTS
from testkit.chaos.trial import Fault, Trial
from testkit.servers import Kafka, Redis
from testkit.servers.kafka_cluster import KafkaCluster
from testkit.servers.redis_groups import RedisCluster, SentinelRedis
from testkit.servers.schema_registry import SchemaRegistry


def choose_faults(weights: dict[Fault, int], count: int, seed: int) -> list[Fault]:
    """Return every kind once, then a sample in proportion to the weights."""
    weighted = [fault for fault, weight in weights.items() for _ in range(weight)]
    rng = np.random.default_rng(seed)
    rounds = (weighted[index] for _ in itertools.count() for index in rng.permutation(len(weighted)))
    return list(itertools.islice(itertools.chain(weights, rounds), count))


def start_servers(stack: ExitStack, directory: Path, store_kind: str | None) -> dict[str, object]:
    """Return the servers by their parameter of `Trial`."""
    server_types = {"kafka": Kafka, "redis": Redis}
    if store_kind:
        store, stream = (
            (SentinelRedis, RedisCluster) if store_kind == "sentinel" else (RedisCluster, SentinelRedis)
        )
        server_types = {
            "kafka": KafkaCluster,
            "redis": store,
            "stream_redis": stream,
            "registry": SchemaRegistry,
        }
    return {
        name: stack.enter_context(server_type(directory / name)) for name, server_type in server_types.items()
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--events", type=int, default=2_000_000)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--partitions", type=int, help="by default 1 for one worker, and 12 for several")
    parser.add_argument(
        "--keys", type=int, default=0, help="run with --by, on keys spread over all partitions"
    )
    parser.add_argument(
        "--distributed",
        choices=["sentinel", "cluster"],
        help="use three brokers, Avro and a registry, this Redis as the store and the other for output",
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--broken", action="store_true", help="make each commit non-atomic; the run must fail"
    )
    parser.add_argument("--keep", type=Path, help="a directory to leave the logs in")
    options = parser.parse_args()
    partitions = options.partitions or (1 if options.workers == 1 else 12)
    weights = DISTRIBUTED_FAULTS | FAULTS if options.distributed else FAULTS
    with ExitStack() as stack:
        directory = options.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        trial = Trial(
            **start_servers(stack, directory, options.distributed),
            directory=directory,
            seed=options.seed,
            partitions=partitions,
            workers=options.workers,
            non_atomic=options.broken,
            keys=options.keys,
        )
        faults = choose_faults(weights, options.faults, options.seed)
        audit = asyncio.run(trial.run_faults(faults, options.events, partial(print, flush=True)))
    for name, value in asdict(audit).items():
        print(f"{name.replace('_', ' '):20} {dict(audit.faults) if name == 'faults' else value}")
    print("PASSED" if audit.passed else "FAILED")
    return 0 if audit.passed else 1


if __name__ == "__main__":
    sys.exit(main())
