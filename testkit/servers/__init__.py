"""Real servers on free loopback ports, for tests, benchmarks and the fault harness."""

from testkit.servers.certificates import Certificates
from testkit.servers.kafka import Kafka
from testkit.servers.process import MissingProgramError, Server, find_free_port, find_program
from testkit.servers.redis import Redis

__all__ = [
    "Certificates",
    "Kafka",
    "MissingProgramError",
    "Redis",
    "Server",
    "find_free_port",
    "find_program",
]
