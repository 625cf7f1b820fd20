import itertools
import shutil

import pytest

from drumlin.service import demo
from tests.service.api.orders import generate_orders
from tests.service.api.serving import ApiServer, learn_events


@pytest.fixture
def api(tmp_path):
    """The API over an empty store."""
    with ApiServer(tmp_path / "state.db") as server:
        yield server


@pytest.fixture(scope="session")
def payments_state(tmp_path_factory):
    """A store with the model "payments", which has learned the demo's first three groups."""
    state = tmp_path_factory.mktemp("payments") / "state.db"
    learn_events(itertools.islice(demo.events(), 5000), state, "payments", "--report-every", "1000")
    return state


@pytest.fixture(scope="session")
def payments_api(payments_state):
    with ApiServer(payments_state) as server:
        yield server


@pytest.fixture
def writable_api(payments_state, tmp_path):
    """The API over a copy of `payments_state`, for a test that changes it."""
    with ApiServer(shutil.copy(payments_state, tmp_path / "state.db")) as server:
        yield server


@pytest.fixture(scope="session")
def orders_api(tmp_path_factory):
    state = tmp_path_factory.mktemp("orders") / "state.db"
    learn_events(generate_orders(), state, "orders")
    with ApiServer(state) as server:
        yield server
