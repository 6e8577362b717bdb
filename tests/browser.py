"""Headless Chromium, and `coevo view` as a process of its own."""

import shutil
import subprocess
from contextlib import contextmanager
from urllib.parse import urlsplit

from playwright.sync_api import expect, sync_playwright

from tests.coevo.campaigns import command

_NAMES = ("chromium", "chromium-browser", "google-chrome")
SYSTEMS = next(filter(None, map(shutil.which, _NAMES)), None)
LOOPBACK_ONLY = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
expect.set_options(timeout=60_000)


@contextmanager
def chromium():
    """The system's, or else Playwright's own."""
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=SYSTEMS, args=LOOPBACK_ONLY) as browser,
    ):
        yield browser


def page_address(url, path):
    """Puts a path into the address that the viewer printed, and keeps the token."""
    return urlsplit(url)._replace(path=path).geturl()


@contextmanager
def viewing(run, *flags):
    """Gives the line that it prints, which is its address with the token."""
    arguments = command("view", run, "--port", 0, *flags)
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as viewer:
        try:
            yield viewer.stdout.readline().strip()
        finally:
            viewer.terminate()
    assert viewer.returncode == 0


@contextmanager
def watched_page(browser, url, **options):
    """Opens the address, and gives the page and its site.

    No script may fail or be smuggled in, and nothing may be fetched from elsewhere.
    """
    site = url.partition("/?")[0]
    with browser.new_context(**options) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda said: "Content Security" in said.text and faults.append(said))
        page.on("request", lambda asked: asked.url.startswith(site) or faults.append(asked.url))
        page.goto(url)
        yield page, site
        assert not faults and page.evaluate("window.hit") is None
