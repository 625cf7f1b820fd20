import pytest

from drumlin.models.persistence import FORMAT_VERSION, StateError, migrate_model_state, read_state


def test_missing_key_is_an_error():
    expected_message = "the counter state is missing the key 'count'"
    with pytest.raises(StateError, match=expected_message), read_state({}, "counter") as stored:
        stored["count"]


def test_unknown_key_is_an_error():
    state = {"count": 1, "total": 2}
    with (
        pytest.raises(StateError, match=r"unknown keys: \['total'\]"),
        read_state(state, "counter") as stored,
    ):
        assert stored["count"] == 1


def test_current_model_state_only_loses_its_format_key():
    assert migrate_model_state("sofm", {"format": FORMAT_VERSION, "seed": 1}) == {"seed": 1}


def test_newer_model_state_is_rejected():
    with pytest.raises(StateError, match="newer Drumlin"):
        migrate_model_state("sofm", {"format": FORMAT_VERSION + 1})
