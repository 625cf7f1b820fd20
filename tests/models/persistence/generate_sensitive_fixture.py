"""Write a format-1 store that has learned generated secrets. Usage: `python -m THIS_MODULE ARCHIVE`.

Run it once, with the interpreter in which that release is installed.
"""

import contextlib
import json
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from testkit.secrets import generate_card_number, generate_word
from tests.models.persistence.archive import write_archive

COMMAND = [sys.executable, "-m", "drumlin.service.cli"]


def generate_lines(rng, secrets, count, tenant="a"):
    lines = []
    for _ in range(count):
        group = rng.randrange(3)
        word = secrets["words"][group]
        event = {
            "x": round(rng.gauss(20 * group), 2),
            "plan": ["free", "team", "large"][group],
            "tenant": tenant,
            "password": f"{word}pw",
            "contact": f"{word}@example.org",
            "url": f"https://app:{word}@db/{group}",
            "account": int(rng.choice(secrets["cards"][group::3])),
            "session_id": f"{word}{generate_word(rng)}",
        }
        lines.append(json.dumps(event).encode() + b"\n")
    return b"".join(lines)


def list_keys(table):
    with contextlib.closing(sqlite3.connect("state.db")) as connection:
        return connection.execute("SELECT key FROM drumlin WHERE tab = ?", [table]).fetchall()


def main(archive_path):
    rng = random.Random(0)
    secrets = {
        "words": [generate_word(rng) for _ in range(3)],
        "cards": [generate_card_number(rng, ["4", "51", "6011"][index % 3]) for index in range(120)],
    }
    options = ["--state", "state.db"]
    Path("events.jsonl").write_bytes(generate_lines(rng, secrets, 1300))
    # The reports stay in the outbox.
    subprocess.run([*COMMAND, "run", "events.jsonl", *options, "--reports", "/dev/full"], check=False)
    subprocess.run([*COMMAND, "export", "model.drumlin", *options], check=True)
    # One key has a journal, and another is in its warm-up.
    command = [*COMMAND, "run", "-", "--name", "keyed", "--by", "tenant", *options]
    with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0) as worker:
        worker.stdin.write(generate_lines(rng, secrets, 300) + generate_lines(rng, secrets, 9, "b"))
        while len(list_keys("views")) < 3 or not list_keys("journal"):
            worker.stdin.write(generate_lines(rng, secrets, 1))
            time.sleep(0.1)
        worker.kill()
    assert list_keys("journal") and list_keys("outbox")
    files = {name: Path(name).read_bytes() for name in ("state.db", "events.jsonl", "model.drumlin")}
    files |= {"secrets.json": json.dumps(secrets).encode(), "more.jsonl": generate_lines(rng, secrets, 600)}
    write_archive(archive_path, files)


if __name__ == "__main__":
    target = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        main(target)
