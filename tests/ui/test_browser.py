"""The page in Chromium."""

import shlex
from urllib.parse import quote

import pytest

from tests.support.browser import NARROW, chromium, new_tab, settle, visit
from tests.support.scenarios.accident import DOOMED, MARKUP


@pytest.fixture(scope="module")
def tab(page):
    """Any complaint of the browser's, such as one about the security policy, fails the module."""
    complaints = []
    with chromium() as browser:
        tab = new_tab(browser, page.url, permissions=["clipboard-read", "clipboard-write"])
        tab.on("console", lambda message: message.type == "error" and complaints.append(message.text))
        tab.on("pageerror", complaints.append)
        tab.on("request", lambda x: x.url.startswith(page.origin) or complaints.append(x.url))
        yield tab
    assert complaints == []


def press_on(tab, selector):
    for _ in range(60):
        tab.keyboard.press("Tab")
        if tab.evaluate("selector => document.activeElement.matches(selector)", selector):
            return tab.keyboard.press("Enter")
    raise AssertionError(f"the Tab key does not reach {selector}")


def test_the_keyboard_leads_from_the_overview_to_the_command_for_the_accident(tab, page):
    visit(tab, page.url)
    assert page.token not in tab.url
    for selector in ("header a[href='/changes']", "#burst a"):
        with tab.expect_navigation():
            press_on(tab, selector)
        settle(tab)
    offsets = page.get(tab.url.removeprefix(page.origin)).offsets
    assert tab.locator("tr.deletion").count() == len(offsets) == 2 * len(DOOMED)
    press_on(tab, ".command button")
    tab.get_by_text("Copied").wait_for()
    words = shlex.split(tab.evaluate("navigator.clipboard.readText()"))
    assert (words[1], words[-1]) == ("undo", f"{min(offsets)}-{max(offsets)}")


def test_a_drag_chooses_a_range_and_a_tick_one_change(tab, page):
    visit(tab, page.origin + "/changes")
    box = tab.locator("#chart").bounding_box()
    tab.mouse.move(box["x"] + 0.8 * box["width"], box["y"] + 30)
    tab.mouse.down()
    tab.mouse.move(box["x"] + 0.95 * box["width"], box["y"] + 30, steps=2)
    with tab.expect_navigation():
        tab.mouse.up()
    settle(tab)
    assert tab.locator("tr.deletion").count() == 2 * len(DOOMED) < tab.locator("tbody tr").count() < 60

    row = tab.locator("tr", has_text="to 60000")
    assert row.locator(".value").all_inner_texts() == ["604800000", "60000"]
    row.locator("input").check()
    with tab.expect_navigation():
        tab.get_by_text("Command for the ticked").click()
    assert tab.inner_text(".command code").endswith(f" --offset {row.get_attribute('data-offset')}")


@pytest.mark.parametrize(
    "path",
    [
        *("/changes?text=onerror", "/moment", "/moment?show=configs", "/compare?from=offset+1&kind=config"),
        f"/moment?topic={quote(MARKUP)}",
    ],
)
def test_markup_stays_text_and_fits_a_narrow_screen(tab, page, path):
    wide = tab.viewport_size
    tab.set_viewport_size(NARROW)
    visit(tab, page.origin + path)
    assert MARKUP in tab.inner_text("main") and tab.locator("img").count() == 0
    assert tab.evaluate("document.documentElement.scrollWidth") <= NARROW["width"]
    tab.set_viewport_size(wide)


def test_it_follows_the_systems_light_or_dark(tab, page):
    visit(tab, page.origin)
    reds = {}
    for scheme in ("dark", "light"):
        tab.emulate_media(color_scheme=scheme)
        colour = tab.evaluate("getComputedStyle(document.body).backgroundColor")
        reds[scheme] = int(colour.removeprefix("rgb(").split(",")[0])
    assert reds["dark"] < 50 and reds["light"] > 200
