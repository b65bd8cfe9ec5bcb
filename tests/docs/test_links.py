"""Every link of the manual leads somewhere, and so does every page that the product names.

The alerts' links are also held to their sections, in tests/deploy/test_alerts.py.
"""

import os
import re
from collections import Counter

from tests.support.machine import ROOT

README = ROOT / "README.md"
MANUAL = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [README, *(ROOT / f"{name}.md" for name in ("CHANGELOG", "CONTRIBUTING", "SECURITY")), *MANUAL]


def prose(page):
    """A comment in a block of code is no heading."""
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """As GitHub makes them: it numbers the repeats of a heading."""
    headings = re.findall(r"^#+ (.*)$", prose(page), re.MULTILINE)
    counts = Counter(re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings)
    return {f"{name}-{n}" if n else name for name, count in counts.items() for n in range(count)}


def links(page):
    found = re.findall(r"\]\((?!https?:|mailto:)([^)#\s]*)#?([^)\s]*)\)", prose(page))
    return [((page.parent / target).resolve() if target else page, anchor) for target, anchor in found]


def broken(source, targets):
    return [
        f"{source.relative_to(ROOT)}: {os.path.relpath(path, ROOT)}#{anchor}"
        for path, anchor in targets
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]


def test_every_link_leads_somewhere():
    assert [each for page in PAGES for each in broken(page, links(page))] == []


def test_every_page_can_be_reached_from_the_readme():
    reached, waiting = set(), {README}
    while waiting:
        reached |= waiting
        waiting = {path for page in waiting for path, _ in links(page) if path in MANUAL} - reached
    assert set(MANUAL) - reached == set()


def test_every_page_that_the_product_and_its_deployment_files_name_exists():
    files = [file for folder in ("src", "deploy", "helm") for file in sorted((ROOT / folder).rglob("*"))]
    named = {
        file: re.findall(r"\b(docs/[\w/.-]+\.md)(?:#([\w-]+))?", file.read_text(errors="replace"))
        for file in [*files, ROOT / "config.example.yaml"]
        if file.is_file() and not any(part.endswith(("__pycache__", ".egg-info")) for part in file.parts)
    }
    assert ("docs/alerts.md", "logkeelbackupstale") in named[ROOT / "deploy/prometheus/alerts.yaml"]
    targets = {file: [(ROOT / path, anchor) for path, anchor in found] for file, found in named.items()}
    assert [each for file in targets for each in broken(file, targets[file])] == []
