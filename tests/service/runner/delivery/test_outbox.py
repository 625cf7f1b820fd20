import asyncio
from unittest.mock import AsyncMock

from drumlin.models.persistence import dumps
from drumlin.service.adapters.stores import open_store
from drumlin.service.cli.arguments import parse_destinations
from drumlin.service.core.ports import Entry, RecordBatch, Table, Transaction
from drumlin.service.core.settings import Settings
from drumlin.service.runner.delivery.outbox import Outbox
from drumlin.service.runner.delivery.queue import create_queue_name


def parse_report_destinations(*addresses):
    return parse_destinations("events.jsonl", "s.db", assignments=[], reports=list(addresses), rejects=[])


def test_queue_name_is_independent_of_passwords():
    forms = [
        "kafka://user:{}@broker:9092/a",
        "kafka://broker:9092/b?password={}",
        "redis://:{}@host:6379/0?stream=a",
        "redis://:{}@host:6379/0?stream=b",
        "https://user:{}@example.org/hooks/a",
        "https://user:{}@example.org/hooks/b",
    ]
    first, second = (
        list(map(create_queue_name, parse_report_destinations(*(form.format(password) for form in forms))))
        for password in ("old", "new")
    )
    assert first == second
    assert len(set(first)) == len(forms)


async def test_format_1_entry_goes_to_its_own_destination(tmp_path):
    settings = Settings(
        name="m", destinations=parse_report_destinations("first.jsonl", "redis://:x@h?stream=a")
    )
    records, destinations = RecordBatch(b"{}\n", b"1\n", [(0, 1)]), [AsyncMock(), AsyncMock()]
    entry = Entry(Table.OUTBOX, "0/reports-23fef7a1bbe4/00000000000000000001.a/3", dumps(records.to_state()))
    store = await open_store(str(tmp_path / "s.db"))
    await store.commit("m", Transaction(write=[entry]))
    outbox = Outbox(settings, destinations, store)
    await outbox.recover_entries(lambda partition: True)
    await asyncio.wait_for(outbox.drain_queues(0), 60)
    outbox.close()
    await store.close()
    assert [destination.send.await_count for destination in destinations] == [0, 1]
