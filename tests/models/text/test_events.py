"""Log messages and free text in `EventClusterer`."""

import random

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from drumlin.models import EventClusterer
from drumlin.models.persistence import dumps, loads
from testkit.texts import TOPICS, generate_tickets, save_text_model

NAMES = ["alice", "bob", "carol", "dave", "erin", "frank"]


def generate_log_events(count, patterns=("job {} ended", "job {} failed", "disk {} is full"), name="message"):
    rng = random.Random(count)
    return [
        {name: rng.choice(patterns).format(rng.randrange(999)), "host": rng.choice("abc")}
        for _ in range(count)
    ]


def learn_events(events, **options):
    model = EventClusterer(warm_up=200, **options)
    model.learn_many(events)
    return model


def get_roles(model):
    return {field.name: field.role for field in model.fields}


def list_phrases(model):
    return sorted(description.partition(": ")[2] for description in model.descriptions.values())


@pytest.mark.parametrize("name", ["message", "content"])
def test_each_template_is_a_cluster_that_it_describes(name):
    model = learn_events(generate_log_events(400, ["job {} has just ended", "disk {} is now full"], name))
    assert list_phrases(model) == ["disk <*> is now full", "job <*> has just ended"]
    assert model.predict_one({name: "job 5 has just ended"}) >= 0
    assert model.predict_one({name: "fan 2 has stopped"}) == -1


def test_a_new_template_appears_and_keeps_its_id_as_it_generalizes():
    model = learn_events(generate_log_events(300))
    model.learn_many([{"message": f"session for {name} expired", "host": "a"} for name in NAMES])
    assert [(change.kind, change.clusters) for change in model.changes] == [
        *(("appeared", (cluster,)) for cluster in (3, 4, 5)),
        *(("merged", (3, cluster)) for cluster in (4, 5)),
    ]
    assert model.descriptions[3].endswith(": session for <*> expired")
    model.learn_many(generate_log_events(1000))
    assert (model.n_clusters, model.n_changes, model.clusters[3].count) == (4, 5, len(NAMES))


def test_merges_of_templates_do_not_depend_on_batches_or_restarts():
    rng = random.Random(0)
    late = [
        {"message": f"{rng.choice(['mail', 'call'])} for {rng.choice(NAMES)} in queue"} for _ in range(40)
    ]
    events = generate_log_events(230) + rng.sample(generate_log_events(200) + late, 240)
    model, start = learn_events(events[:200]), 200
    while start < len(events):
        model.learn_many(events[start : (start := start + rng.randint(1, 30))])
        model = EventClusterer.from_state(loads(dumps(model.to_state())))
    assert dumps(model.to_state()) == dumps(learn_events(events).to_state())


def test_a_template_is_split_by_the_modes_of_its_measurements():
    rng = random.Random(0)
    events = [
        event | {"ms": rng.gauss(rng.choice([20, 900]) if "ended" in event["message"] else 20, 2)}
        for event in generate_log_events(900, ["job {} ended", "job {} failed"])
    ]
    phrases = [phrase.partition(" about")[0] for phrase in list_phrases(learn_events(events))]
    assert phrases == ["job <*> ended, ms", "job <*> ended, ms", "job <*> failed"]


def test_a_few_fixed_messages_beside_numbers_are_a_category_unless_the_role_is_set():
    events = [
        {"message": f"card {'ok' if n % 3 else 'refused'}", "amount": n * 37 % 101 / 7} for n in range(300)
    ]
    assert get_roles(learn_events(events))["message"] == "category"
    assert get_roles(learn_events(events, roles={"message": "template"}))["message"] == "template"


@pytest.mark.parametrize("name", ["text", "message"])
def test_free_text_is_embedded_and_described_by_its_words(tmp_path, name):
    texts, topics = generate_tickets(600)
    events = [{"id": f"t{index}", name: text} for index, text in enumerate(texts)]
    model = learn_events(events, text_model=str(save_text_model(tmp_path)), target_clusters=3)
    restored = EventClusterer.from_state(loads(dumps(model.to_state())))
    assert adjusted_rand_score(topics, restored.predict_many(events)) > 0.95
    assert restored.descriptions == model.descriptions
    for phrase in list_phrases(model):
        keywords, _, example = phrase.partition(", as in ")
        assert any(set(keywords.split(", ")) < set(topic) for topic in TOPICS)
        assert example.strip('"') in texts


def test_text_beside_other_fields_is_embedded_only_if_it_is_named(tmp_path):
    events = [
        {"text": text, "age": index * 37 % 101 / 7} for index, text in enumerate(generate_tickets(200)[0])
    ]
    text_model = str(save_text_model(tmp_path))
    for features, is_used in ((None, False), (["text"], True)):
        fields = learn_events(events, text_model=text_model, features=features).fields
        assert [field.used for field in fields if field.role == "text"] == [is_used]


def test_embeddings_are_described_by_the_text_beside_them():
    (texts, topics), rng = generate_tickets(400), np.random.default_rng(0)
    vectors = rng.normal(3 * rng.normal(size=(3, 16))[topics]).tolist()
    model = learn_events(
        [{"embedding": row, "title": text} for row, text in zip(vectors, texts, strict=True)]
    )
    assert model.n_clusters == 3
    assert all(", as in " in phrase and "embedding[" not in phrase for phrase in list_phrases(model))


def test_messages_of_random_words_are_not_taken_for_free_text():
    rng = random.Random(0)
    messages = [" ".join("".join(rng.choices("ghijklmnopq", k=7)) for _ in range(6)) for _ in range(200)]
    assert get_roles(learn_events([{"message": message} for message in messages])) == {"message": "template"}
