import shutil

import pytest

import scdm_dist as sd
from tests.report.runs import ODD_NAMES, chain, services

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="session")
def odd_run(tmp_path_factory):
    """A real fit of the base system under names that pages, spreadsheets and plots could misread."""
    return sd.fit(chain(ODD_NAMES), lag=2, out=tmp_path_factory.mktemp("odd") / "run")


@pytest.fixture(scope="session")
def long_run():
    return sd.fit(services(), lag=2)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def page(browser, request):
    """Fails the test on a script error, a dialog or a request for anything but a local file."""
    width = getattr(request, "param", 1280)
    page = browser.new_page(viewport={"width": width, "height": 900}, has_touch=width < 500)
    page.set_default_timeout(120_000)
    faults = []
    page.on("pageerror", faults.append)
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on(
        "request", lambda request: request.url.startswith(("file:", "blob:")) or faults.append(request.url)
    )
    yield page
    page.close()
    assert faults == []
