"""Who gets an answer, and the states that a view can be in."""

import asyncio
import re
import signal
import socket
import threading

import pytest

from logkeel.errors import StoreUnavailable
from logkeel.stores.directory.store import DirectoryStore
from tests.support.builders.backups import files_in, run
from tests.support.scenarios.accident import PASSWORD, Visitor, page_on, served

VIEWS = ["/", "/changes", "/moment", "/moment?show=configs", "/compare?from=offset+1"]


@pytest.mark.parametrize("path", [*VIEWS, "/page.css", "/nothing", "/?token=wrong", "/?token=%C3%A9"])
def test_nothing_is_served_without_the_token(page, path):
    assert Visitor(page.url).get(path).status == 403


def test_the_token_is_kept_in_a_cookie_that_no_script_reads_and_is_in_no_link(page):
    reply = Visitor(page.url).enter()
    assert reply.status == 200 and "HttpOnly" in reply.headers["Set-Cookie"]
    assert page.token not in reply.text


@pytest.mark.parametrize(
    ("host", "status"),
    [("example.test", 421), ("localhost.example.test:80", 421), ("localhost:8000", 200), ("[::1]:8000", 200)],
)
def test_only_its_own_host_names_are_answered_on_whatever_port_a_tunnel_has(page, host, status):
    assert Visitor(page.url).get(f"/?token={page.token}", headers={"Host": host}).status == status


def test_every_answer_has_the_policy_and_nothing_is_written(page, accident):
    before = files_in(accident)
    for path in [*VIEWS, "/nothing", "/?again=1"]:
        policy = page.get(path).headers["Content-Security-Policy"]
        assert policy.startswith("default-src 'none'") and "unsafe" not in policy
    assert page.get("/changes", data=b"").status == 405
    assert files_in(accident) == before


def test_a_secret_is_masked_and_cannot_be_searched_for(page):
    for path in ["/changes?text=password", "/moment?show=configs", "/compare?from=offset+1&kind=config"]:
        text = page.get(path).text
        assert "[hidden]" in text and PASSWORD not in text
    assert page.get(f"/changes?text={PASSWORD}").offsets == []


@pytest.mark.parametrize(
    "path",
    [
        *("/changes?since=teatime", "/changes?since=1h&until=2h", "/changes?page=x", "/changes?log=kraft/9"),
        *("/moment?at=offset+99999", "/moment?at=2001-01-01", "/moment?topic=nobody", "/moment?show=x"),
        "/?since=2999-01-01",
    ],
)
def test_a_bad_address_is_explained(page, path):
    reply = page.get(path)
    assert reply.status == 400 and 'role="alert"' in reply.text


def test_a_relative_time_becomes_a_fixed_one_for_the_bookmark(page):
    assert re.search(
        r"since=\d{4}-\d\d-\d\d\+[\d:.]+(%2B|-)\d\d:\d\d$", page.get("/changes?since=4h+ago").url
    )


def test_an_empty_store_says_so_in_every_view(tmp_path, open_page):
    with open_page(tmp_path) as page:
        assert all("Nothing to show" in page.get(path).text for path in VIEWS)


def test_a_slow_store_shows_as_loading_and_a_failed_one_is_tried_again(accident, open_page):
    answering, broken = threading.Event(), threading.Event()

    class Troubled(DirectoryStore):
        async def list(self, folder, **which):
            while not answering.is_set():
                await asyncio.sleep(0.01)
            if broken.is_set():
                raise StoreUnavailable("the bucket is away")
            return await super().list(folder, **which)

    with open_page(accident, Troubled(accident, create=False), patience=0.05) as page:
        loading = page.once("/changes")
        assert loading.status == 202 and "Refresh" in loading.headers
        broken.set()
        answering.set()
        failed = page.get("/changes")
        assert failed.status == 502 and "the bucket is away" in failed.text
        broken.clear()
        assert page.get("/changes").offsets


def test_the_command_names_its_time_zone_and_ends_on_ctrl_c(accident, monkeypatch):
    monkeypatch.setenv("TZ", "IST-5:30")
    with page_on(accident) as page:
        assert "IST, UTC+05:30" in page.enter().text
        page.process.send_signal(signal.SIGINT)
        assert page.process.wait(120) == 0


def test_a_wrong_address_or_store_ends_the_command(accident):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for listen in ("off", "1.2.3.4:port", taken.getsockname()[1]):
            assert "--listen" in run("ui", "--store", accident, "--listen", listen, status=2).err
    run("ui", "--store", accident / "absent", "--listen", "0", status=2)


def test_the_demo_serves_its_backup_on_loopback_and_then_removes_it(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with served("demo", "--ui") as page:
        assert page.origin.startswith("http://127.0.0.1:")
        assert 'data-log="kraft/1"' in page.enter().text
        assert page.get("/changes?kind=topic&text=scratch&deleted=1").offsets == [105]
        assert all(page.get(path).status == 200 for path in [*VIEWS, "/changes?page=2", "/moment?show=users"])
        page.process.terminate()
        assert page.process.wait(120) == 0
    assert list(tmp_path.iterdir()) == []
