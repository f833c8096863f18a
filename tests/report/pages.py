"""Reading a report, in a browser or as text."""

import json
import re
from contextlib import contextmanager

import pytest


@contextmanager
def opened(browser, path, width=1280, height=800, **settings):
    """The drawn report. It may make no request, and no script may fail or be refused anything."""
    page = browser.new_page(offline=True, viewport={"width": width, "height": height}, **settings)
    faults = []
    page.set_default_timeout(120_000)
    page.on("request", lambda request: request.url == path.as_uri() or faults.append(request.url))
    page.on("pageerror", faults.append)
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.goto(path.as_uri())
    frame = page.frames[-1]
    frame.wait_for_selector("body.drawn")
    assert frame.locator(".chart:has(.main-svg)").count() == frame.locator("figure").count()
    yield frame
    page.close()
    assert faults == []


def column(page, table, place=1):
    return page.locator(
        f"#{table} tbody tr:not([hidden]) td:nth-child({place})"
    ).all_text_contents()


def chart(page, title):
    return page.locator("figure").filter(has=page.get_by_role("heading", name=title, exact=True))


def charts(folder):
    """The figures of a saved page, by title. JSON that a browser would refuse is refused."""
    page = (folder / "report.html").read_text(encoding="utf-8").split("</main>")[0]
    found = re.findall(r'<figcaption><h3>(.*?)</h3>.*?application/json">(.*?)</script>', page, re.S)
    return {title: json.loads(text, parse_constant=pytest.fail) for title, text in found}
