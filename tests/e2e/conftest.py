import shutil
from contextlib import contextmanager
from functools import partial

import pytest

QUIET_CHROMIUM = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="session")
def chromium():
    found = shutil.which("chromium") or shutil.which("chromium-browser")
    if found is None:
        pytest.skip("Install Chromium: `sudo apt-get install chromium`, or put it on PATH.")
    return found


@contextmanager
def browsing(chromium):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET_CHROMIUM)
        yield browser.new_page(viewport={"width": 1400, "height": 900}, color_scheme="light")
        browser.close()


@pytest.fixture(scope="session")
def open_page(chromium):
    """For a fixture that outlives a test."""
    return partial(browsing, chromium)


@pytest.fixture
def page(open_page):
    with open_page() as opened:
        yield opened
