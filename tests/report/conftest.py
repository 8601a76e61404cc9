"""A real browser: Chromium from PROBEKIT_CHROMIUM, or else from the PATH."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="module")
def browser():
    names = os.environ.get("PROBEKIT_CHROMIUM", "chromium"), "chromium-browser", "google-chrome"
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("no Chromium on the PATH; install it, or set PROBEKIT_CHROMIUM")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])


@pytest.fixture
def opened(browser):
    """Opens a folder's page. Afterwards it must have made no error and no request."""
    context, problems = browser.new_context(offline=True), []

    def open_page(folder, width=1200):
        page, address = context.new_page(), (folder / "report.html").as_uri()
        page.set_viewport_size({"width": width, "height": 900})
        page.on(
            "console", lambda message: message.type == "error" and problems.append(message.text)
        )
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on(
            "request",
            lambda r: r.url.startswith((address, "data:", "blob:")) or problems.append(r.url),
        )
        page.goto(address)
        return page

    yield open_page
    context.close()
    assert problems == []
