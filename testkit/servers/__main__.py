"""Run a throw-away Kafka broker until Ctrl-C."""

import argparse
import asyncio
import contextlib
import signal
import sys
import tempfile

from testkit.servers import Kafka, MissingProgramError

TOPICS = {"events": 6, "assignments": 6, "reports": 1}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=9092)
    port = parser.parse_args().port
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    config = {"auto.create.topics.enable": "true"}
    with tempfile.TemporaryDirectory() as directory, Kafka(directory, port=port, config=config) as kafka:
        for name, partitions in TOPICS.items():
            asyncio.run(kafka.create_topic(name, partitions))
        print(f"Kafka is at {kafka.bootstrap}, with the topics {', '.join(TOPICS)}.")
        print("Ctrl-C stops it and deletes its data.", flush=True)
        signal.pause()


try:
    with contextlib.suppress(KeyboardInterrupt):
        main()
except (MissingProgramError, RuntimeError) as error:
    sys.exit(str(error))
