"""A made-up day of a cluster, in which a script deletes topics and ACLs, and the page on its backup."""

import html
import http.cookiejar
import random
import re
import subprocess
import time
import urllib.error
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass

from logkeel.formats.kafka.records import Record, build_batch
from logkeel.metadata.records import definitions as r
from logkeel.metadata.records.codec import encode
from tests.support.builders.backups import StoredKraft, StoredTopic
from tests.support.builders.metadata_logs import NEWEST, an_id, broker, config, partition
from tests.support.cli import COMMAND
from tests.support.process import TetheredProcess

MINUTE = 60_000
PASSWORD = "correct-horse"
MARKUP = "<img src=x onerror=alert(1)>'\"$(id)"
TOPICS = [
    f"{team}.{name}"
    for team in ("billing", "orders", "search", "shipping")
    for name in ("events", "commands", "audit", "retries", "results", "errors")
]
DOOMED = [name for name in TOPICS if name.startswith("billing.")]


def timed_log(batches):
    """From (time, records) pairs: the log, and its end."""
    data, offset = [], 0
    for moment, records in batches:
        pairs = [encode(record, NEWEST[type(record)]) for record in records]
        data.append(
            build_batch([Record(offset + n, moment, *x) for n, x in enumerate(pairs)], leader_epoch=1)
        )
        offset += len(records)
    return b"".join(data), offset


def acl(number, topic, user):
    allow_read = {"resource_type": 2, "pattern_type": 3, "host": "*", "operation": 3, "permission_type": 3}
    return r.AccessControlEntryRecord(
        id=an_id(10**6 + number), resource_name=topic, principal=f"User:{user}", **allow_read
    )


def quota(user, value):
    entity = (r.EntityData(entity_type="user", entity_name=user),)
    return r.ClientQuotaRecord(entity=entity, key="producer_byte_rate", value=float(value), remove=False)


def _day(now, markup):
    chance, start = random.Random(7), now - 24 * 60 * MINUTE
    ids = {name: an_id(n + 1) for n, name in enumerate(["_schemas", "payments", *TOPICS])}
    yield start, [r.FeatureLevelRecord(name="metadata.version", feature_level=30), broker(1), broker(2)]
    yield start, [config("ssl.keystore.password", PASSWORD, "1", 4)]
    for n, (name, topic_id) in enumerate(ids.items()):
        records = [r.TopicRecord(name=name, topic_id=topic_id), config("retention.ms", "604800000", name)]
        yield start + n * 25 * MINUTE, [*records, partition(topic_id), acl(n, name, name.split(".")[0])]
    if markup:
        records = [r.TopicRecord(name=MARKUP, topic_id=an_id(99)), config("cleanup.policy", MARKUP, MARKUP)]
        yield start + 690 * MINUTE, [*records, partition(an_id(99))]
    others = [name for name in TOPICS if name not in DOOMED]
    for minute in range(700, 1440, 7):
        name = chance.choice(others)
        leader = r.PartitionChangeRecord(partition_id=0, topic_id=ids[name], leader=1 + minute % 2)
        setting = config("max.message.bytes", str(minute * 1024), name)
        record = chance.choice([leader, leader, leader, setting, quota(name.split(".")[0], minute * 1000)])
        yield start + minute * MINUTE, [record]
        if minute == 1260:
            yield start + minute * MINUTE + 1000, [config("retention.ms", "60000", "orders.events")]
            for n, name in enumerate(DOOMED):
                removal = r.RemoveAccessControlEntryRecord(id=an_id(10**6 + 2 + n))
                yield (
                    start + minute * MINUTE + 2000 + 900 * n,
                    [removal, r.RemoveTopicRecord(topic_id=ids[name])],
                )
    yield now, [r.NoOpRecord()]


def stored_accident(store, *, markup=False):
    """With `markup`, a topic's name and a config's value are hostile."""
    now = int(time.time())
    data, end = timed_log(_day(1000 * now, markup))
    StoredKraft(store, data).segment(0, end)
    for name, number, hours in (("_schemas", 1, 0), ("billing.events", 3, 3)):
        topic = StoredTopic(store, name, topic_id=an_id(number), opened_at=1000 * now - 1200 * MINUTE)
        topic.capture(now - 3600 * hours, [(b"key", b"value")])
    return store


@dataclass(frozen=True)
class Reply:
    status: int
    headers: dict
    text: str
    url: str

    @property
    def commands(self):
        return [html.unescape(x) for x in re.findall(r"<pre><code>(.*?)</code>", self.text)]

    @property
    def offsets(self):
        return [int(x) for x in re.findall(r'data-offset="(\d+)"', self.text)]

    @property
    def verdict(self):
        level, sentence = re.search(r'id="verdict" class="banner (\w+)">\s*<h1>(.*)</h1>', self.text).groups()
        return level, html.unescape(sentence)


class Visitor:
    """Keeps cookies and asks again while a view is loading, as a browser does."""

    def __init__(self, url):
        self.url = url
        self.origin, _, self.token = url.partition("/?token=")
        cookies = urllib.request.HTTPCookieProcessor(http.cookiejar.CookieJar())
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), cookies)

    def enter(self):
        return self.get(f"/?token={self.token}")

    def get(self, path, **request):
        while (reply := self.once(path, **request)).status == 202:
            path = reply.url.removeprefix(self.origin)
        return reply

    def once(self, path, **request):
        try:
            reply = self._opener.open(urllib.request.Request(self.origin + path, **request), timeout=120)
        except urllib.error.HTTPError as error:
            reply = error
        with reply:
            return Reply(reply.status, dict(reply.headers), reply.read().decode(), reply.url)


@contextmanager
def served(*arguments, **options):
    """Runs a command that serves the page. Yields a visitor, which has the process too."""
    process = TetheredProcess([*COMMAND, *map(str, arguments)], stdout=subprocess.PIPE, text=True, **options)
    try:
        visitor = Visitor(next(line for line in process.stdout if line.startswith("http://")).strip())
        visitor.process = process
        yield visitor
    finally:
        process.close()
        process.stdout.close()


def page_on(store, *arguments, **options):
    return served("ui", "--store", store, "--listen", "127.0.0.1:0", *arguments, **options)
