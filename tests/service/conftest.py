import pytest


@pytest.fixture(params=["sqlite", "redis"])
def state(request, tmp_path):
    """The address of an empty store of each kind."""
    return (
        str(tmp_path / "state.db")
        if request.param == "sqlite"
        else request.getfixturevalue("redis_server").url
    )
