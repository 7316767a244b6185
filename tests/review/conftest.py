import itertools

import pytest

from tests.support.browsers import SCREENS, launch

SETUPS = list(itertools.product(["chromium", "firefox"], ["light", "dark"]))


@pytest.fixture(scope="module")
def driver():
    with pytest.importorskip("playwright.sync_api").sync_playwright() as own:
        yield own


@pytest.fixture(scope="module", params=SETUPS, ids="-".join)
def browser(driver, request, tmp_path_factory):
    own = launch(driver, *request.param, downloads := tmp_path_factory.mktemp("downloads"))
    own.scheme, own.downloads = request.param[1], downloads
    yield own
    own.close()


@pytest.fixture(params=SCREENS)
def page(browser, request):
    scheme = browser.scheme if browser.browser_type.name == "chromium" else "null"
    context = browser.new_context(viewport=SCREENS[request.param], color_scheme=scheme)
    context.set_default_timeout(20_000)
    page, troubles = context.new_page(), []
    for event in ("pageerror", "dialog"):
        page.on(event, lambda what: troubles.append(what))
    page.on(
        "console",
        lambda message: "Security Policy" in message.text and troubles.append(message.text),
    )
    yield page
    context.close()
    assert not troubles
