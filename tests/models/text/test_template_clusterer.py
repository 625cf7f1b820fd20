import pickle
import random
import string

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from drumlin.models.persistence import dumps, loads
from drumlin.models.text import TemplateClusterer, template_clusterer
from testkit.secrets import generate_secret
from tests.strategies import QUICK

NAMES = ["alice", "bob", "carol", "dave", "erin", "frank", "grace"]


def learn_messages(messages):
    model = TemplateClusterer()
    model.learn_many(messages)
    return model


def generate_word(rng):
    return "".join(rng.choices(string.ascii_lowercase, k=7)) + "x"


def generate_messages(rng, count):
    patterns = [
        "user {} left room {}",
        "{} sent {} to queue main",
        "copy {} of {} KB",
        "copy {} of {} MB",
        "{} {}",
    ]
    values = [*NAMES, "17", "/tmp/a", "node_a", "node_b", "failed", ""]
    return [rng.choice(patterns).format(*rng.choices(values, k=2)) for _ in range(count)]


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        (["job 1 ended after 30 ms", "job 22 ended after 4 ms"], "job <*> ended after <*> ms"),
        (["cached 5 KB", "cached 17 MB"], "cached <*>"),
        (["read /var/a.", "read https://b.example/c?d=e&f=g"], "read <*>"),
        (
            ["peer a.example.org left", "peer 10.0.0.1:80 left", "peer fe80::1 left", "peer b.de:80 left"],
            "peer <*> left",
        ),
        (["evicted 1", "evicted 1, 2, 3"], "evicted <*>"),
        (["run --tag 1", "run --tag 1 --tag 2"], "run --tag <*>"),
        (["copied block_17", "copied block_[redacted card]"], "copied <*>"),
        (["mask=ffffffff set", "mask=10 set"], "mask=<*> set"),
        (["seen at Fri Jun 17 07:07:00 2005", "seen at Mon May 2 01:00:00 2005"], "seen at <*>"),
        (["volume root_a is full", "volume home_b is full"], "volume <*> is full"),
        ([f"invalid user {name} from 10.0.0.1" for name in NAMES], "invalid user <*> from <*>"),
        ([f"user {a} now follows the {b} feed" for a, b in zip(NAMES, NAMES[::-1], strict=True)], None),
        (["用户123登录成功", "用户45登录成功"], "用户<*>登录成功"),
        (["crash\na.b.IOException: x\n\tat a.B.c(B.java:1)", "crash\na.b.IOException: x\n\tat d"], None),
    ],
)
def test_variants_of_one_message_share_a_template(messages, expected):
    model = learn_messages(messages)
    assert model.n_clusters == 1
    assert expected in (None, model.templates[0])
    assert model.predict_many(messages).tolist() == [0] * len(messages)


@pytest.mark.parametrize(
    "messages",
    [
        [
            f"backup job 7 {word} on host"
            for word in ("started", "failed", "queued", "running", "ok", "expired")
        ],
        [f"api {method} /a/b returned 200" for method in ("GET", "POST", "PUT", "DELETE", "PATCH")],
        [f"battery status {key}=5" for key in ("level", "voltage", "current", "temperature")],
        [f"caught a java.lang.{name}Exception here" for name in ("Arithmetic", "Security")],
        ["got intent.action.SCREEN_ON", "got intent.action.SCREEN_OFF"],
        ["login failed for user ann", "login failed for invalid user ann"],
    ],
)
def test_meaningful_words_stay_apart(messages):
    assert learn_messages(messages * 3).n_clusters == len(messages)


def test_generalized_template_keeps_the_oldest_id_and_reports_changes():
    model = learn_messages(["tick"] * 200)
    ids = model.label_and_learn_many([f"session for {name} expired" for name in NAMES])
    assert ids.tolist() == [1, 2, 3, 1, 1, 1, 1]
    assert (model.templates[1], model.counts[1], model.resolve(3)) == ("session for <*> expired", 7, 1)
    assert [(change.kind, change.clusters) for change in model.changes][-2:] == [
        ("appeared", (3,)),
        ("merged", (1, 2, 3)),
    ]
    assert model.predict_one("session for failed expired") == -1


@pytest.mark.parametrize("seed", range(5))
def test_batches_restarts_and_predictions_do_not_affect_the_result(seed):
    rng = random.Random(seed)
    messages = generate_messages(rng, 300)
    expected = TemplateClusterer()
    expected_ids = expected.label_and_learn_many(pd.Series(messages)).tolist()
    model, ids = TemplateClusterer(), []
    while len(ids) < len(messages):
        model.predict_many(rng.sample(messages, 5))
        ids += model.label_and_learn_many(messages[len(ids) : len(ids) + rng.randint(1, 6)]).tolist()
        model = TemplateClusterer.from_state(loads(dumps(model.to_state())))
    assert (ids, model.to_state()) == (expected_ids, expected.to_state())
    assert np.array_equal(
        pickle.loads(pickle.dumps(expected)).predict_many(messages), model.predict_many(messages)
    )
    assert expected.clone().n_clusters == 0


def test_fit_predict_does_not_depend_on_the_order():
    messages = generate_messages(random.Random(0), 300)
    labels = TemplateClusterer().fit_predict(messages)
    assert labels.tolist() == TemplateClusterer().fit_predict(messages[::-1]).tolist()[::-1]
    assert labels.min() >= 0


def test_distinct_lines_evict_each_other_but_not_a_repeated_template(monkeypatch):
    monkeypatch.setattr(template_clusterer, "MAX_TEMPLATES", 40)
    monkeypatch.setattr(template_clusterer, "EVICTED_TEMPLATES", 10)
    rng = random.Random(0)
    distinct = [f"{generate_word(rng)} {generate_word(rng)}" for _ in range(500)]
    model = learn_messages(["job 1 ended", "job 2 ended", *distinct])
    assert model.n_clusters <= 40
    assert (model.predict_one("job 3 ended"), model.predict_one(distinct[0])) == (0, -1)


@pytest.mark.parametrize("unit", ["word ", "x", "1 ", ".", "日本", "a\n ", "(", "a=b&"])
def test_a_line_of_a_megabyte_gives_a_short_template(unit):
    assert len(learn_messages([unit * (10**6 // len(unit))]).templates[0]) < 2100


def test_secrets_do_not_survive_in_a_template():
    rng = random.Random(0)
    secrets = [secret for secret in map(generate_secret, [rng] * 300) if secret.value != secret.needle]
    messages = [secret.value for secret in secrets if isinstance(secret.value, str)]
    messages += ["login with password=swordfish", "mail o'neil@example.org", "sent Bearer swordfishswordfish"]
    state = str(learn_messages(messages).to_state())
    assert not [needle for needle in ("swordfish", "neil", *(s.needle for s in secrets)) if needle in state]


@settings(QUICK)
@given(st.lists(st.text(st.sampled_from('ab1 ./:=<*>\n\t\0\1日é\ud800@"') | st.characters(), max_size=30)))
def test_any_text_is_learned_and_then_recognized(messages):
    model = learn_messages(messages)
    assert (model.predict_many(messages) >= 0).all()
    assert sum(model.counts.values()) == len(messages)


@pytest.mark.parametrize("messages", ["one message", ["a", None], [{"message": "a"}]])
def test_input_that_is_not_a_list_of_strings_is_refused(messages):
    with pytest.raises(TypeError, match="string"):
        learn_messages(messages)
