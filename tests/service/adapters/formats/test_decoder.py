"""Headers, the registry's client, and schema files."""

import asyncio
import json
import logging
import uuid
import zlib

import httpx
import pytest
from fastavro.schema import fingerprint, to_parsing_canonical_form

from drumlin.service.adapters.formats import base, decoder
from drumlin.service.core.decoding.json_parser import MAX_EVENT_BYTES
from drumlin.service.core.errors import UnavailableError, UsageError
from testkit.servers import find_free_port
from testkit.servers.schema_registry import SchemaRegistry
from tests.service.adapters.formats.support import create_record, decode_messages, encode_avro, parse_result

SCHEMA, EVENT = create_record(size="long", color="string"), {"size": 3, "color": "red"}
PAYLOAD, JSON_PAYLOAD = encode_avro(SCHEMA, EVENT), json.dumps(EVENT).encode()
GLUE_PLAIN, GLUE_ZLIB = b"\3\0" + bytes(range(16)), b"\3\5" + bytes(range(16))
SINGLE_OBJECT = b"\xc3\1" + bytes.fromhex(fingerprint(to_parsing_canonical_form(SCHEMA), "CRC-64-AVRO"))
PASSWORD = "s3cr/et@+,pass"


@pytest.fixture(autouse=True)
def shorten_replication_delay(monkeypatch):
    monkeypatch.setattr(decoder, "REPLICATION_DELAY_SECONDS", 0.01)


async def test_json_behind_a_header_needs_no_option():
    messages = [
        GLUE_PLAIN + JSON_PAYLOAD,
        GLUE_ZLIB + zlib.compress(JSON_PAYLOAD),
        b"\0\0\0\0\7" + JSON_PAYLOAD,
    ]
    assert await decode_messages([*messages, JSON_PAYLOAD]) == [EVENT] * 4


@pytest.mark.parametrize(
    ("message", "advice"),
    [
        (b"\0\0\0\0\7" + PAYLOAD, "--schema-registry"),
        (GLUE_PLAIN + PAYLOAD, "AWS Glue"),
        (GLUE_ZLIB + b"corrupt", "AWS Glue"),
        (GLUE_ZLIB + zlib.compress(b"{" + b" " * MAX_EVENT_BYTES + b"}"), "AWS Glue"),
    ],
    ids=["confluent", "glue", "corrupt", "too-large"],
)
async def test_a_binary_message_without_a_schema_is_named(message, advice):
    assert advice in (await decode_messages([message]))[0]


async def test_a_schema_file_reads_avro_with_any_header(tmp_path):
    path = tmp_path / "event.avsc"
    path.write_text(json.dumps(SCHEMA))
    messages = [header + PAYLOAD for header in (b"", b"\0\0\0\0\7", SINGLE_OBJECT, GLUE_PLAIN)]
    *events, reason = await decode_messages(
        [*messages, GLUE_ZLIB + zlib.compress(PAYLOAD), PAYLOAD[:-1]], schema_file=path
    )
    assert events == [EVENT] * 5
    assert reason.startswith("does not fit --schema: it is truncated")


async def test_a_single_object_of_another_schema_is_rejected(tmp_path):
    path = tmp_path / "event.avsc"
    path.write_text(json.dumps(create_record(weight="long", shape="string")))
    assert "another schema" in (await decode_messages([SINGLE_OBJECT + PAYLOAD], schema_file=path))[0]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("absent.avsc", None, "No such file"),
        ("a.avsc", "{", "truncated"),
        ("a.avsc", json.dumps(create_record(x="Missing")), "Missing"),
        ("a.json", '{"type": 7}', "cannot use the schema"),
        ("a.proto", "message A {}", "protoc --include_imports"),
        ("a.desc", "text", "neither JSON nor a descriptor set"),
    ],
)
def test_an_unusable_schema_file_is_a_usage_error(tmp_path, name, content, cause):
    if content:
        (tmp_path / name).write_text(content)
    with pytest.raises(UsageError, match=cause):
        decoder.create_message_decoder(None, str(tmp_path / name))


async def test_a_missing_extra_stops_the_run_and_is_named(registry, monkeypatch):
    monkeypatch.setattr(base, "find_spec", lambda name: None)
    with pytest.raises(UsageError, match=r"drumlin\[avro\]"):
        await decode_messages([registry.register_schema("s", SCHEMA) + PAYLOAD], registry.url)


async def test_formats_mix_in_one_batch(registry):
    header = registry.register_schema("s", SCHEMA)
    guid = uuid.UUID(httpx.get(f"{registry.url}/schemas/ids/1").json()["guid"])
    messages = [header + PAYLOAD, JSON_PAYLOAD, b"\0\0\0\0\x63" + PAYLOAD, b"\1" + guid.bytes + PAYLOAD]
    messages.append(registry.register_schema("t", {"type": "record"}) + PAYLOAD)
    *results, reason = await decode_messages(messages, registry.url)
    assert results == [EVENT, EVENT, "has the schema id 99, which is not in the registry", EVENT]
    assert "whose schema is invalid" in reason


async def test_a_schema_that_is_still_replicating_is_awaited(registry, monkeypatch):
    monkeypatch.setattr(decoder, "REPLICATION_DELAY_SECONDS", 1)
    task = asyncio.create_task(decode_messages([b"\0\0\0\0\1" + PAYLOAD], registry.url))
    while 'ids/1 HTTP/1.1" 404' not in registry.read_log():
        await asyncio.sleep(0.01)
    registry.register_schema("s", SCHEMA)
    assert await task == [EVENT]


@pytest.mark.parametrize("status", [401, 403, 404, 408, 429, 500, 503])
async def test_a_failure_after_the_first_schema_is_an_outage(registry, status):
    first, second = (registry.register_schema("s", SCHEMA | {"doc": doc}) + PAYLOAD for doc in "ab")
    instance = decoder.RegistryDecoder(registry.url)
    await instance.decode_messages([first])
    registry.fail_with(status)
    assert parse_result((await instance.decode_messages([first]))[0]) == EVENT
    with pytest.raises(UnavailableError, match=str(status)):
        await instance.decode_messages([first, second])
    registry.fail_with(None)
    assert list(map(parse_result, await instance.decode_messages([first, second]))) == [EVENT] * 2
    await instance.close()


async def test_a_second_url_replaces_an_unreachable_one(registry):
    urls = f"http://127.0.0.1:{find_free_port()},{registry.url}"
    assert await decode_messages([registry.register_schema("s", SCHEMA) + PAYLOAD], urls) == [EVENT]


async def test_basic_authentication_and_mutual_tls(start_server, certificates, caplog):
    caplog.set_level(logging.DEBUG)
    registry = start_server(
        SchemaRegistry, credentials=("key", PASSWORD), tls=certificates, requires_certificate=True
    )
    messages = [registry.register_schema("s", SCHEMA) + PAYLOAD]
    caplog.clear()
    client = f"ssl_certfile={certificates.certificate}&ssl_keyfile={certificates.key}"
    query = f"?ssl_cafile={certificates.ca}&{client}"
    unescaped_url = registry.base_url.replace("://", f"://key:{PASSWORD}@")
    for url in (registry.url, unescaped_url):
        assert await decode_messages(messages, url + query) == [EVENT]
    for url, cause in [
        (unescaped_url.replace("key:", "other:") + query, "refused the credentials"),
        (f"{unescaped_url}?{client}", "TLS with the schema registry"),
        (f"{unescaped_url}?ssl_cafile=absent.pem", "cannot load the TLS files"),
        (f"{unescaped_url}?password={PASSWORD}", "--schema-registry takes"),
        (unescaped_url.removeprefix("https://"), "--schema-registry takes"),
        (f"{unescaped_url}0000", "--schema-registry takes"),
    ]:
        with pytest.raises(UsageError, match=cause) as raised:
            await decode_messages(messages, url)
        assert "s3cr" not in str(raised.value) + caplog.text
