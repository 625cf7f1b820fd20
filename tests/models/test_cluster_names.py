import pytest

from drumlin.models import registry as registry_module
from drumlin.models.cluster_names import MAX_NAME_LENGTH, ClusterNames, validate_name
from drumlin.models.events.ledger import ClusterLedger
from drumlin.models.persistence import dumps, loads


def create_ledger(cluster_count):
    ledger = ClusterLedger()
    for _ in range(cluster_count):
        ledger.add_cluster(0)
    return ledger


def merge_clusters(names, ledger, *clusters):
    """Return the names after the merge and a restart."""
    ledger.merge_clusters(list(clusters), 1000)
    ledger.retain_origins([cluster for cluster in ledger.origins if cluster not in clusters[1:]])
    names.follow_merges(ledger)
    return ClusterNames.from_state(loads(dumps(names.to_state())))


def test_survivor_keeps_its_own_name_or_the_first_that_it_inherited():
    ledger, names = create_ledger(6), ClusterNames({1: "one", 2: "two", 3: "three", 4: "four"})
    for clusters, expected in [((0, 2), "two"), ((0, 1), "two"), ((4, 3), "four"), ((5, 4), "four")]:
        names = merge_clusters(names, ledger, *clusters)
        assert names.resolve_names()[clusters[0]] == expected


def test_name_returns_with_its_id():
    ledger = create_ledger(2)
    names = merge_clusters(ClusterNames({1: "bots"}), ledger, 0, 1)
    ledger.restore_cluster(1, 2000, [0])
    names.follow_merges(ledger)
    assert names.resolve_names() == {1: "bots"}


def test_name_outlasts_the_history_of_merges(monkeypatch):
    monkeypatch.setattr(registry_module, "MAX_SUCCESSORS", 2)
    ledger, names = create_ledger(8), ClusterNames({0: "bots"})
    for cluster in range(7):
        names = merge_clusters(names, ledger, cluster + 1, cluster)
    assert ledger.resolve(0) == 0
    assert names.resolve_names()[7] == "bots"


def test_removal_includes_inherited_names():
    names = merge_clusters(ClusterNames({0: "a", 1: "b", 2: "c"}), create_ledger(3), 0, 1)
    names.set_name(0, None)
    assert names.resolve_names() == {2: "c"}


@pytest.mark.parametrize("text", ["x" * (MAX_NAME_LENGTH + 1), "a\nb", "\x1b[2J", "a\u202eb", "a\udc80"])
def test_invalid_name_is_refused(text):
    with pytest.raises(ValueError, match="a cluster's name"):
        validate_name(text)


def test_name_may_be_any_printable_text():
    assert validate_name(" <b>=1 \U0001f469\u200d\U0001f4bb ") == "<b>=1 \U0001f469\u200d\U0001f4bb"
    assert validate_name("  ") is None
