"""A real browser for the tests of the dashboard."""

import re

import pytest
from playwright.sync_api import expect

from testkit.browser import launch_chromium
from tests.service.api.serving import (
    TIMEOUT_SECONDS,
)

expect.set_options(timeout=TIMEOUT_SECONDS * 1000)


# Playwright keeps an event loop running in this thread, so it must end before asynchronous tests start.
@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """Fails the test if a script fails, or if the page makes an external request."""
    errors = []
    with browser.new_context(viewport={"width": 1400, "height": 900}, timezone_id="UTC") as context:
        page = context.new_page()
        page.set_default_timeout(TIMEOUT_SECONDS * 1000)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda line: re.search("Error|Policy", line.text) and errors.append(line.text))
        page.on("request", lambda request: "//127.0.0.1:" in request.url or errors.append(request.url))
        yield page
    assert not errors
