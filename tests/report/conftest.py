import pytest

from ortdiff.report import html
from tests.report.browsers import launched


@pytest.fixture(scope="module", params=["Chromium", "Firefox"])
def browser(request, tmp_path_factory):
    with launched(request.param, tmp_path_factory.mktemp("profile")) as page:
        yield page


@pytest.fixture
def opened(browser, tmp_path):
    """Shows a report's page. The test fails if the page throws, logs or loads anything."""

    def open_report(made, address="", **size):
        (tmp_path / "report.html").write_text(html.render(made), encoding="utf-8")
        browser.open((tmp_path / "report.html").as_uri() + address, **size)
        return browser

    browser.problems.clear()
    yield open_report
    assert browser.problems == []
