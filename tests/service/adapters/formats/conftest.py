import pytest

from testkit.servers.schema_registry import SchemaRegistry


@pytest.fixture
def registry(start_server):
    return start_server(SchemaRegistry)
