import pytest

from testkit.servers import Kafka

EVENT_HUBS_MAX_REQUEST_BYTES = 1_046_528


@pytest.fixture
def state_path(tmp_path):
    return tmp_path / "state.db"


@pytest.fixture(scope="package")
def managed_kafka(tmp_path_factory):
    """A broker with ACLs, automatic topic creation and a request limit. Its plain listener needs no ACL."""
    config = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
        "auto.create.topics.enable": "true",
        "socket.request.max.bytes": EVENT_HUBS_MAX_REQUEST_BYTES,
    }
    with Kafka(tmp_path_factory.mktemp("kafka"), config=config) as server:
        yield server
