"""What the views tell, against what the commands tell."""

import asyncio
import html
import re
import shlex
import shutil
import subprocess
import threading
import time
from urllib.parse import quote

import pytest

from logkeel.archive.backup import Backup
from logkeel.base.progress_bar import NoProgressBar
from logkeel.cli.options import offset_ranges
from logkeel.formats.framings import FRAMINGS
from logkeel.inspection.history.events import HistoryEvent
from logkeel.inspection.listed_store import ListedStore
from logkeel.replay.points import choose_timeline
from logkeel.restore.metadata.selector import UNDOABLE, selector_of
from logkeel.restore.metadata.window import Choice, read_window
from logkeel.stores.directory.store import DirectoryStore
from logkeel.ui import reader
from logkeel.ui.charts import chart_of
from tests.support.builders import metadata_logs
from tests.support.builders.backups import POISON, StoredKraft, StoredTopic, made_up, run, spoil_header
from tests.support.cli import COMMAND, write_config
from tests.support.redpanda import files
from tests.support.redpanda.backup import back_up_once
from tests.support.redpanda.node import Node
from tests.support.scenarios.accident import MARKUP, PASSWORD, page_on, stored_accident, timed_log


def values(line, flag):
    words = shlex.split(line)
    return [words[n + 1] for n, word in enumerate(words) if word == flag]


def link(reply, words):
    return html.unescape(re.search(rf'href="([^"]*)">{words}', reply.text)[1])


def test_a_whole_fresh_backup_is_protected(page):
    reply = page.get("/")
    assert reply.verdict[0] == "good"
    assert re.findall(r'data-log="(.*?)"', reply.text) == [
        *("kraft/1", "topics/_schemas/1", "topics/billing.events/1")
    ]


@pytest.mark.parametrize(
    ("harm", "named"),
    [
        (lambda store: shutil.rmtree(store / "topics/_schemas"), "topics/_schemas"),
        (lambda store: shutil.rmtree(store / "kraft"), "metadata"),
        (lambda store: spoil_header(next(store.glob("kraft/*/*/*.segment"))), "kraft"),
        (lambda store: spoil_header(next(store.glob("topics/_schemas/*/*/*.part"))), "topics/_schemas"),
        (lambda store: StoredTopic(store, "_schemas", policy=None).gap(1, 5), "topics/_schemas"),
    ],
)
def test_what_is_lost_is_named_once_the_store_is_read_again(tmp_path, open_page, harm, named):
    with open_page(stored_accident(tmp_path)) as page:
        assert page.get("/").verdict[0] == "good"
        harm(tmp_path)
        level, sentence = page.get("/?again=1").verdict
    assert level == "bad" and named in sentence


def test_a_controller_log_that_nobody_keeps_is_not_protected(tmp_path, open_page):
    kraft = StoredKraft(tmp_path)
    kraft.now = time.time() - 3600
    kraft.fill()
    with open_page(tmp_path) as page:
        assert page.get("/").verdict == ("bad", "Not protected: kraft.")


def test_a_hole_parts_the_bar_and_no_filter_hides_it(tmp_path, open_page):
    StoredKraft(tmp_path).fill().find("part", 30).unlink()
    with open_page(tmp_path) as page:
        overview = page.get("/")
        assert overview.verdict[0] == "bad" and overview.text.count('<rect class="window"') == 2
        assert page.get("/changes?topic=another").offsets == [30]


@pytest.mark.parametrize(
    ("query", "options"),
    [("kind=quota", "--kind quota"), ("topic=orders.events", "--topic orders.events"), ("", "--last 100")],
)
def test_the_changes_are_those_of_history(page, accident, query, options):
    events = run("history", "--store", accident, "--json", *options.split()).json["events"]
    assert page.get(f"/changes?{query}").offsets == [event["offset"] for event in reversed(events)]


@pytest.mark.parametrize(
    "query",
    [
        *("since=4h&until=2h", "since=4h&deleted=1", "since=4h&deleted=1&kind=acl"),
        *("since=12h&topic=orders.*", "since=12h&kind=quota", "since=12h&kind=quota&text=search"),
        "since=12h&text=max.message",
    ],
)
def test_undo_takes_just_the_changes_that_are_listed(page, accident, query):
    reply = page.get(f"/changes?{query}")
    (line,) = reply.commands
    assert values(line, "--store") == [str(accident)]
    choice = Choice(
        offsets=offset_ranges(values(line, "--offset"), "--offset"),
        selector=selector_of(values(line, "--topic"), values(line, "--kind"), UNDOABLE),
    )

    async def taken():
        timeline = await choose_timeline(Backup(DirectoryStore(accident, create=False), FRAMINGS), "kraft", 1)
        return {step.offset for step in (await read_window(timeline, choice, NoProgressBar())).chosen}

    elections = page.get("/changes?kind=partition&text=leader").offsets
    assert asyncio.run(taken()) == set(reply.offsets) - set(elections) != set()


@pytest.mark.parametrize("query", ["", "topic=billing.events", "deleted=1", "until=1h"])
def test_no_command_reaches_back_to_how_the_cluster_was_set_up(page, query):
    reply = page.get(f"/changes?{query}")
    assert reply.offsets and reply.commands == []


def test_a_lowered_retention_beside_the_deletions_is_pointed_out(page):
    deletions = page.get(link(page.get("/changes"), r"\d+ between"))
    assert "retention.ms of topic orders.events" in deletions.text.partition('id="nearby"')[2][:300]
    together = page.get(link(deletions, "Show them together"))
    assert together.offsets == [*deletions.offsets, min(deletions.offsets) - 1]
    assert together.commands and 'id="nearby"' not in together.text


def test_a_good_verdict_says_how_old_it_is(tmp_path, open_page):
    kraft = StoredKraft(tmp_path)
    kraft.now = time.time() - 600
    kraft.fill()
    with open_page(tmp_path) as page:
        level, sentence = page.get("/").verdict
    assert level == "good" and re.match(r"As of (9|1\d) min ago", sentence)


def test_a_topics_records_come_from_its_own_timeline_and_never_from_a_namesakes(tmp_path, open_page):
    def timelines():
        lines = page.get("/moment?at=4h&topic=billing.events&again=1").commands
        return [values(line, "--timeline") for line in lines if " restore topic " in line]

    stored_accident(tmp_path)
    namesake = StoredTopic(tmp_path, "billing.events", topic_id=metadata_logs.an_id(77), number=2)
    namesake.capture(int(time.time()), [(b"key", b"value")])
    with open_page(tmp_path) as page:
        assert timelines() == [["1"]]
        shutil.rmtree(tmp_path / "topics/billing.events/000001")
        assert timelines() == []


def test_the_moment_before_the_deletions_has_the_topics_and_what_restores_them(page, accident):
    deletions = page.get("/changes?deleted=1")
    before = link(deletions, "The moment before")
    assert "billing.events" in page.get(before).text and "billing.events" not in page.get("/moment").text
    metadata, recover = page.get(before).commands
    assert (
        values(metadata, "--before-offset")
        == values(recover, "--before-offset")
        == [str(min(deletions.offsets))]
    )
    topic, _ = page.get(f"{before}&topic=billing.events").commands
    assert shlex.split(topic)[1:3] + shlex.split(topic)[-1:] == ["restore", "topic", "billing.events"]
    assert "--before-offset" not in " ".join(page.get("/moment").commands)

    first, last = min(deletions.offsets), max(deletions.offsets)
    told = run("diff", "--store", accident, "--from-offset", first, "--to-offset", last + 1, "--json").json
    compared = page.get(link(deletions, "Before and after"))
    assert f">{len(told['changes'])} differences" in compared.text
    assert values(compared.commands[0], "--offset") == [f"{first}-{last}"]


def test_a_name_stays_one_word_in_the_shell(page):
    (line,) = page.get(f"/moment?topic={quote(MARKUP)}").commands
    script = 'logkeel() { printf "%s\\n" "$@"; }; BROKERS=b:1; ' + line
    words = subprocess.check_output(["sh", "-c", script], text=True).splitlines()
    assert words[-4:] == ["--bootstrap-servers", "b:1", "--topic", MARKUP]


def test_a_formatted_quorum_shows_the_timeline_before_it(tmp_path, open_page):
    StoredKraft(tmp_path).fill()
    StoredKraft(tmp_path, metadata_logs.log(*metadata_logs.BASE[:2]), number=2).part(0, 2)
    with open_page(tmp_path) as page:
        assert page.get("/").verdict[0] == "bad"
        assert values(page.get("/changes?pick=20").commands[0], "--timeline") == ["1"]
        assert page.get("/changes?log=kraft/2").offsets == [1, 0]
        compared = page.get("/compare?log=kraft/1&to_log=kraft/2")
        assert "topic orders deleted" in compared.text and compared.commands == []


def test_a_poison_record_gets_the_command_that_drops_it(tmp_path, open_page):
    StoredKraft(tmp_path, made_up(at_50=POISON)).fill()
    with open_page(tmp_path) as page:
        (line,) = page.get("/changes?pick=50").commands
    assert shlex.split(line)[1] == "recover" and values(line, "--drop-offset") == ["50"]


def test_every_change_can_be_reached_where_there_are_too_many_to_hold(tmp_path, open_page, monkeypatch):
    monkeypatch.setattr(reader, "MOST_CHANGES", 25)
    StoredKraft(tmp_path).fill()
    _assert_reaches(open_page, tmp_path, range(60))


def test_a_long_timeline_is_read_a_week_at_a_time(tmp_path, open_page):
    now, day = int(time.time() * 1000), 86_400_000
    settings = [(now - n * day, [metadata_logs.config("retention.ms", str(n))]) for n in range(20, 0, -1)]
    data, end = timed_log([(now - 21 * day, metadata_logs.BASE), *settings])
    StoredKraft(tmp_path, data).part(0, end)
    _assert_reaches(open_page, tmp_path, range(end))


def test_the_last_half_hour_shows_while_the_rest_is_read_and_no_filter_sees_only_that(
    tmp_path, open_page, monkeypatch
):
    now, minute = int(time.time() * 1000), 60_000
    settings = [(now - n * minute, [metadata_logs.config("retention.ms", str(n))]) for n in (200, 100, 20, 0)]
    data, end = timed_log([(now - 300 * minute, metadata_logs.BASE), *settings])
    StoredKraft(tmp_path, data).part(0, end)
    read_stretch, may_end = reader._read_stretch, threading.Event()

    async def slow_if_whole(backup, source, query, progress):
        while query.since is None and not may_end.is_set():
            await asyncio.sleep(0.01)
        return await read_stretch(backup, source, query, progress)

    monkeypatch.setattr(reader, "_PREVIEW_FROM_OFFSETS", end)
    monkeypatch.setattr(reader, "_read_stretch", slow_if_whole)
    with open_page(tmp_path, patience=0.05) as page:
        preview = page.get("/changes")
        assert preview.offsets == [end - 1, end - 2] and not preview.commands
        assert page.get("/changes?since=10m").offsets == [end - 1]
        everything = link(preview, "Show all changes")
        for path in everything, "/changes?kind=config", "/changes?since=2h", f"/changes?pick={end - 1}":
            assert page.once(path).status == 202
        may_end.set()
        for path in everything, "/changes":
            reply = page.get(path)
            assert reply.offsets == list(reversed(range(end))) and "Show all changes" not in reply.text


def _assert_reaches(open_page, store, offsets):
    with open_page(store) as page:
        replies = [page.get("/changes")]
        while "Show earlier" in replies[-1].text and len(replies) < 9:
            replies.append(page.get(link(replies[-1], "Show earlier")))
    assert 1 < len(replies) < 9
    assert {offset for reply in replies for offset in reply.offsets} == set(offsets)


def test_a_burst_is_whole_where_a_columns_edge_cuts_it():
    hour = 3_600_000
    times = [0, *range(12 * hour - 3000, 12 * hour + 5000, 1000), 24 * hour]
    events = [
        HistoryEvent(time=x, offset=x, kind="acl", text="", details={"action": "deleted"}) for x in times
    ]
    burst = chart_of(events, None, None).burst
    assert (burst.since, burst.until, burst.deletions) == (times[1], times[-2], 8)


async def test_one_listing_answers_as_the_store_does(tmp_path):
    store = DirectoryStore(tmp_path, create=False)
    for key in ("topics/a/1/x", "topics/a/1/y", "topics/a/2/x", "topics/a.b/1/x", "topics/ab/z", "kraft/1/x"):
        await store.put(key, b"")
    listed = ListedStore(store, await store.list("topics/"))
    for folder in ("", "topics/", "topics/a/", "topics/a/1/", "topics/ab/", "topics/c/"):
        assert list(await listed.folders(folder)) == list(await store.folders(folder))
        for after in ("", "topics/a/1/x"):
            assert list(await listed.list(folder, after=after)) == list(await store.list(folder, after=after))
            assert list(await listed.list(folder, limit=2)) == list(await store.list(folder, limit=2))


def test_the_command_for_a_polled_change_undoes_it_on_the_cluster(cluster_factory, tmp_path):
    cluster = cluster_factory(combined=1)
    store, kafka = tmp_path / "store", {"bootstrap_servers": cluster.bootstrap_servers}
    config = write_config(
        tmp_path / "c.yaml", {"store": {"url": store}, "kafka": kafka, "topics": False, "metadata": {}}
    )
    run("run", "--once", "--config", config)
    client, kept = cluster.change_metadata(), cluster.change_metadata()
    cluster.wait_applied()
    run("run", "--once", "--config", config)
    with page_on(store) as page:
        assert page.enter().verdict[0] == "good" and 'data-log="metadata/1"' in page.get("/").text
        assert kept in page.get(f"/moment?show=quotas&text={kept}").text.partition("<tbody>")[2]
        (line,) = page.get(f"/changes?since=1h&text={client}").commands
    script = f'logkeel() {{ {shlex.join(COMMAND)} "$@"; }}; BROKERS={cluster.bootstrap_servers}; {line} --yes'
    subprocess.run(["sh", "-c", script], check=True)
    live = run("diff", "--live", "--kind", "quota", "--json", "--config", config).json["changes"]
    assert [(x["action"], x["subject"]) for x in live if client in x["subject"] or kept in x["subject"]] == [
        ("deleted", f"client-id={client}")
    ]


@pytest.mark.parametrize(
    "path", ["/moment", "/moment?at=4h", "/moment?at=4h&topic=billing.events", "/changes?since=4h"]
)
def test_each_command_exists_and_takes_the_options_that_it_is_given(page, path):
    lines = page.get(path).commands
    assert lines
    for line in lines:
        words = shlex.split(line)[1:]
        name = words[: words.index("--store")]
        run(" ".join(name), *words[len(name) :], "--help")


def test_redpanda_has_changes_and_no_moment(tmp_path, open_page):
    node, store = Node(tmp_path / "data").found(), tmp_path / "store"
    secret = files.set_properties({"cloud_storage_secret_key": PASSWORD})
    node.commit(files.create_topic("orders"), secret, files.delete_topic("orders"))
    asyncio.run(back_up_once(store, node.path))
    with open_page(store) as page:
        overview = page.get("/")
        assert overview.verdict[0] == "good" and 'data-log="redpanda/1"' in overview.text
        deletions = page.get("/changes?deleted=1")
        assert len(deletions.offsets) == 1 and deletions.commands == []
        assert PASSWORD not in page.get("/changes").text
        assert "Nothing to show" in page.get("/moment").text


def test_a_backup_whose_key_was_not_given_is_not_called_protected(tmp_path, open_page):
    store, key = tmp_path / "store", tmp_path / "key"
    key.write_text(run("keygen").out)
    key.chmod(0o600)
    source = ["--assume-committed", "--metadata-log-dir", metadata_logs.RICH]
    run("run", "--once", *source, "--store", store, "--key-file", key)
    with open_page(store) as page:
        assert page.get("/").verdict[0] != "good"
        assert page.get("/changes").status == page.get("/moment").status == 400
    with page_on(store, "--key-file", key) as page:
        page.enter()
        assert values(page.get("/changes?since=2020-01-01&deleted=1").commands[0], "--key-file") == [str(key)]
