import json
import random
import re
from itertools import pairwise

import pyarrow
import pytest
from pyarrow import parquet

from drumlin.models.fields import FieldOptions
from drumlin.models.redaction.text import REDACTED_CARD, is_card_number
from drumlin.service.adapters.files.readers import open_reader
from drumlin.service.core.batch import Batch
from drumlin.service.core.decoding.message_buffer import MessageBuffer
from drumlin.service.core.decoding.table_rows import TableRows
from drumlin.service.core.redaction import BatchRedactor, CardIdDetector
from drumlin.service.core.redaction.card_ids import MAX_TRACKED_FIELDS
from drumlin.service.core.redaction.long_numbers import find_long_numbers
from testkit.secrets import generate_card_number

CARD_LAYOUTS = [
    lambda card: {"txn_id": card},
    lambda card: {"txn_id": int(card)},
    lambda card: {"txn_id": float(card)},
    lambda card: {"txn": {"note": 'a } and a "', "id": card}},
    lambda card: {"parent": {"order": {"id": int(card)}}},
    lambda card: {"invoice_ids": [card]},
    lambda card: {"items": [{"count": 1}, {"item_id": int(card)}]},
    lambda card: {"body": json.dumps({"order": {"id": int(card)}})},
    lambda card: {"body": "sent " + json.dumps({"id": 1, "order_id": card})},
]


def generate_ids(rng, count):
    return [rng.randrange(4 * 10**15, 5 * 10**15) for _ in range(count)]


def encode_events(events):
    return [json.dumps(event).encode() for event in events]


def redact_messages(messages, boundaries=(), detector=None, **options):
    redactor = BatchRedactor(FieldOptions(**options), detector)
    batches = (Batch.from_messages(messages[a:b]) for a, b in pairwise([0, *boundaries, len(messages)]))
    return [message for batch in batches for message in redactor.redact_batch(batch).messages]


def redact_ids(ids, boundaries=(), detector=None, **options):
    messages = encode_events({"order": {"id": value}} for value in ids)
    return [
        json.loads(item)["order"]["id"] for item in redact_messages(messages, boundaries, detector, **options)
    ]


@pytest.mark.parametrize("seed", range(60))
def test_no_card_and_every_ordinary_id_survives_any_layout_frequency_and_batching(seed):
    rng, add_card = random.Random(seed), CARD_LAYOUTS[seed % len(CARD_LAYOUTS)]
    ids = generate_ids(rng, 300)
    events = [{"pad": "x" * rng.randrange(70), "order": {"id": value}, "id": value} for value in ids]
    cards = {row: generate_card_number(rng) for row in rng.sample(range(300), rng.choice([1, 2, 5, 300]))}
    for row, card in cards.items():
        events[row] = add_card(card) | events[row]
    boundaries = sorted(rng.sample(range(20, 300), rng.choice([0, 5, 280])))
    redacted = redact_messages(encode_events(events), boundaries)
    assert [card for row, card in cards.items() if card.encode() in redacted[row]] == []
    assert [json.loads(message)["order"]["id"] for message in redacted] == ids
    assert any(is_card_number(str(value)) for value in ids)


@pytest.mark.parametrize("add_card", CARD_LAYOUTS)
def test_table_cells_are_judged_like_json_fields(add_card, tmp_path):
    rng, detector = random.Random(0), CardIdDetector()
    ids, cards = generate_ids(rng, 100), [generate_card_number(rng, "4") for _ in range(100)]
    events = [add_card(card) | {"order": {"id": value}} for card, value in zip(cards, ids, strict=True)]
    parquet.write_table(pyarrow.Table.from_pylist(events), tmp_path / "events.parquet")
    with open_reader(str(tmp_path / "events.parquet")) as reader:
        table = reader.read(100).messages
    assert isinstance(table, TableRows)
    redacted = redact_messages(table, detector=detector)
    assert [card for card in cards if card.encode() in b"".join(redacted)] == []
    assert [json.loads(message)["order"]["id"] for message in redacted] == ids
    assert redact_ids([cards[0]], detector=detector) == [cards[0]]


def test_value_that_passes_is_redacted_until_three_distinct_values_have_failed():
    card = int(generate_card_number(random.Random(0), "4"))
    a, b, c = [value for value in range(card - 5, card) if not is_card_number(str(value))][:3]
    expected = [REDACTED_CARD, a, a, a, b, REDACTED_CARD, c, card]
    assert redact_ids([card, a, a, a, b, card, c, card], range(1, 8)) == expected


def test_cards_are_redacted_among_ids_of_another_length_and_after_ordinary_ids():
    rng = random.Random(0)
    cards = [generate_card_number(rng, "4") for _ in range(100)]
    for ids in (list(range(500)), [100 * value for value in generate_ids(rng, 500)]):
        assert redact_ids([*ids, cards[0]])[-1] == REDACTED_CARD
    assert redact_ids([*generate_ids(rng, 500), *cards])[500:] == [REDACTED_CARD] * 100


def test_revealed_field_keeps_its_cards():
    cards = [generate_card_number(random.Random(0))]
    assert redact_ids(cards, reveal=["order"]) == redact_ids(cards, id_field="order.id") == cards


def test_malformed_message_loses_its_card():
    card = generate_card_number(random.Random(0)).encode()
    assert card not in redact_messages([b'{"order_id": %b,}' % card])[0]


def test_stored_scores_follow_the_field():
    rng, detector, restored = random.Random(0), CardIdDetector(), CardIdDetector()
    cards = [generate_card_number(rng, "4") for _ in range(100)]
    redact_ids(generate_ids(rng, 100), detector=detector)
    restored.load_scores(scores := detector.take_changed_scores())
    assert redact_ids(cards[:1], detector=restored) == cards[:1]
    redact_ids(cards, detector=detector)
    assert detector.take_changed_scores() == dict.fromkeys(scores, 0)


def test_stored_scores_are_bounded_when_every_event_has_a_new_field():
    detector, ids = CardIdDetector(), generate_ids(random.Random(0), 2 * MAX_TRACKED_FIELDS)
    redact_messages(encode_events({f"k{row}": value} for row, value in enumerate(ids)), detector=detector)
    assert 0 < sum(map(bool, detector.take_changed_scores().values())) <= MAX_TRACKED_FIELDS


def test_long_numbers_match_a_regular_expression_on_random_text():
    rng = random.Random(0)
    pieces = [*'{}":,. x', "0.", "7", "412345", "1234567", "4111111111111"]
    messages = ["".join(rng.choices(pieces, k=rng.randrange(60))).encode() for _ in range(3000)]
    pattern = re.compile(rb"(?<!\d)(?<!\d\.)[2-6]\d{12,18}(?!\d)")
    expected = [(row, int(text)) for row, message in enumerate(messages) for text in pattern.findall(message)]
    found = find_long_numbers(MessageBuffer.from_messages(messages))
    assert list(zip(found.rows.tolist(), found.values.tolist(), strict=True)) == expected
