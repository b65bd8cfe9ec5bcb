"""Pictures of each view on a made-up accident: `python -m scripts.screenshots DIR`.

docs/ui.png is `readme.png`.
"""

import sys
import tempfile
from pathlib import Path

from tests.support.browser import NARROW, WIDE, chromium, new_tab, visit
from tests.support.scenarios.accident import page_on, stored_accident

VIEWS = {
    "overview": "/",
    "changes": "/changes?since=13h",
    "moment": "/moment?at=4h&show=acls",
    "compare": "/compare?from=185m&to=175m",
    "failed": "/moment?at=teatime",
}


def main(folder):
    with (
        tempfile.TemporaryDirectory() as scratch,
        page_on(stored_accident(Path(scratch, "backup")).name, cwd=scratch) as page,
        chromium() as browser,
    ):
        tab = new_tab(browser, page.url)
        for name, path in VIEWS.items():
            visit(tab, page.origin + path)
            for width, size in (("wide", WIDE), ("narrow", NARROW)):
                for scheme in ("light", "dark"):
                    tab.set_viewport_size(size | {"height": 1100})
                    tab.emulate_media(color_scheme=scheme)
                    tab.screenshot(path=folder / f"{name}-{width}-{scheme}.png")
        tab.set_viewport_size(WIDE | {"height": 1010})
        tab.emulate_media(color_scheme="light")
        visit(tab, page.origin + "/changes?since=12h&until=177m")
        for box in tab.locator("tr.deletion input").all():
            box.check()
        with tab.expect_navigation():
            tab.get_by_text("Command for the ticked").click()
        tab.evaluate(
            "document.querySelector('header code').hidden = true; scrollTo(0, 0)"
        )  # the scratch path
        tab.screenshot(path=folder / "readme.png")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
