"""The machine's Chromium, headless, and unable to reach anything but loopback."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support.machine import unavailable

WIDE, NARROW = {"width": 1280, "height": 900}, {"width": 375, "height": 800}
_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--no-proxy-server", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def chromium():
    """No other event loop can run in this thread meanwhile."""
    program = shutil.which("chromium") or unavailable("Chromium", "install Debian's package `chromium`")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_FLAGS, timeout=300_000)
        try:
            yield browser
        finally:
            browser.close()


def new_tab(browser, url, **options):
    """On the overview, once that has loaded."""
    tab = browser.new_page(**{"viewport": WIDE} | options)
    tab.set_default_timeout(120_000)
    tab.goto(url)
    tab.wait_for_selector("#verdict")
    return tab


def visit(tab, url):
    tab.goto(url)
    settle(tab)


def settle(tab):
    tab.wait_for_selector("main:not(:has(#loading)) h1")
    tab.wait_for_load_state()
