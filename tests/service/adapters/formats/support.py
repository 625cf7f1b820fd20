import io

import fastavro

from drumlin.models.fields.flattening import UnusableEventError
from drumlin.service.adapters.formats.decoder import create_message_decoder
from drumlin.service.core.decoding.json_parser import parse_event


def create_record(name="Event", **field_types):
    fields = [{"name": key, "type": field_type} for key, field_type in field_types.items()]
    return {"type": "record", "name": name, "fields": fields}


def encode_avro(schema, event):
    stream = io.BytesIO()
    fastavro.schemaless_writer(stream, schema, event)
    return stream.getvalue()


def parse_result(message):
    """Return the event, or the reason for its rejection."""
    try:
        return parse_event(message)
    except UnusableEventError as error:
        return str(error)


async def decode_messages(messages, registry_url=None, schema_file=None):
    decoder = create_message_decoder(registry_url, schema_file and str(schema_file))
    try:
        await decoder.connect()
        decoded = await decoder.decode_messages(messages) if decoder.is_needed(messages) else messages
        return list(map(parse_result, decoded))
    finally:
        await decoder.close()
