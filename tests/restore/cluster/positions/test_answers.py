"""What a plan asks about connectors and Streams applications, and what each answer writes."""

import itertools
import json
import shlex

import pytest

from logkeel.formats.topics import consumer_offsets as offsets
from tests.support.builders.cluster_backups import batch, topic
from tests.support.builders.metadata_logs import an_id

CHANGELOG, OTHER, REPARTITION = "app-a-changelog", "app-b-changelog", "app-x-repartition"


def cluster(scene, topics):
    """`topics` maps each name to its keys and values, or to None if it has no backup."""
    ids = {name: an_id(500 + number) for number, name in enumerate(topics)}
    scene.controller_log(
        *itertools.chain(*(topic(name, ids[name], cleanup_policy="compact") for name in ids))
    )
    for name, pairs in topics.items():
        if pairs:
            scene.topic(name, ids[name]).part(*(batch(n, value, key) for n, (key, value) in enumerate(pairs)))


def position(connector, file="a"):
    return json.dumps([connector, {"filename": file}]).encode(), b'{"position":9}'


def wrote(connector, name):
    return f"status-topic-{name}:connector-{connector}".encode(), b'{"topic":{}}'


def defined(*connectors):
    return [(b"session-key", b"{}"), *((f"connector-{each}".encode(), b"{}") for each in connectors)]


def commits(group, **by_topic):
    keys = {name: offsets.CommitKey(group=group, topic=name, partition=0) for name in by_topic}
    values = {name: offsets.Commit(offset=at, timestamp=1, leader_epoch=3) for name, at in by_topic.items()}
    return [(offsets.encode_key(keys[name]), offsets.encode_commit(values[name])) for name in keys]


def surviving(scene, name):
    latest = {each.key: each.value for each in scene.records(f"{name}-0")}
    return {key: value for key, value in latest.items() if value is not None}


def committed(scene):
    found = surviving(scene, offsets.TOPIC).items()
    return {offsets.decode_key(key).topic: offsets.decode_commit(value).offset for key, value in found}


def asked(scene, *options):
    refusals = scene.restore("--json", *options, status=1).json["refusals"]
    assert not scene.to.exists()
    return [(x["code"], x.get("connector") or x["application"], x["topics"]) for x in refusals]


@pytest.fixture
def connect(scene):
    names = ("lost", "whole", "untracked", "gone", "was-reset")
    cluster(
        scene,
        {
            "o": [*map(position, names), position("lost", "b"), (position("was-reset")[0], None)],
            "s": [
                *(wrote(name, "empty") for name in ("lost", "a-sink", "was-reset")),
                *(wrote(name, "full") for name in ("lost", "whole")),
                wrote("whole", "deleted-long-ago"),
            ],
            "c": defined("lost", "whole", "untracked"),
            "empty": None,
            "full": [(b"k", b"v")],
        },
    )
    return scene


def test_every_connector_that_may_be_ahead_is_asked_about_at_once(connect):
    assert asked(connect) == [
        ("connector_ahead", "lost", ["empty"]),
        ("connector_topics_unknown", "untracked", []),
    ]
    assert asked(connect, "--keep-offsets", "untracked", "--leave-out", "full") == [
        ("connector_ahead", "lost", ["empty", "full"]),
        ("connector_ahead", "whole", ["full"]),
    ]


def test_a_reset_deletes_all_offsets_of_that_connector_and_no_other(connect):
    plan = connect.restore("--keep-offsets", "*", "--reset-offsets", "lost", "--json")

    assert surviving(connect, "o") == dict(map(position, ["whole", "untracked", "gone"]))
    for code, name in {
        "connector_reset": "lost",
        "connector_kept": "untracked",
        "deleted_connector_kept": "gone",
    }.items():
        assert plan.facts(code) == [{"connector": name, "offsets_topic": "o"}]


def test_other_hosts_follow_the_answers_in_the_plan(connect, tmp_path):
    connect.restore("--reset-offsets", "*")
    following = ["--plan", connect.to / "plan.json", "--node-id", 1]
    connect.to = tmp_path / "other"
    assert "--keep-offsets contradicts" in connect.refused(*following, "--keep-offsets", "*", status=2)
    connect.restore(*following)
    assert surviving(connect, "o") == dict([position("whole")])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--reset-offsets", "*", "--keep-offsets", "lots"], "--keep-offsets 'lots' matches no connector"),
        (
            ["--reset-offsets", "l*", "--keep-offsets", "*t"],
            "both --reset-offsets and --keep-offsets match 'lost'",
        ),
    ],
)
def test_an_unclear_answer_is_an_error(connect, options, words):
    assert words in connect.refused(*options, status=2)


def test_namesakes_in_two_connect_clusters_are_judged_apart(scene):
    wrapped = b'{"schema":null,"payload":["db [1]",{"server":"a"}]}', b"{}"
    cluster(
        scene,
        {
            "a-offsets": [wrapped],
            "a-status": [wrote("db [1]", "empty")],
            "b-offsets": [wrapped],
            "b-status": [wrote("db [1]", "full")],
            "empty": None,
            "full": [(b"k", b"v")],
        },
    )
    (question,) = scene.restore("--json", status=1).facts("connector_ahead")
    scene.restore("--reset-offsets", *shlex.split(question["argument"]))
    assert (surviving(scene, "a-offsets"), surviving(scene, "b-offsets")) == ({}, dict([wrapped]))


def application(scene, **changed):
    records = [(b"k", b"v")] * 5
    read = commits("app", **{"input": 4, REPARTITION: 3})
    whole = dict.fromkeys(["input", CHANGELOG, OTHER, REPARTITION], records)
    cluster(scene, {offsets.TOPIC: read, **whole, **changed})


def test_an_application_whose_topics_all_return_is_left_alone(scene):
    application(scene, **{"apple-a-changelog": None})
    scene.restore("--reset-offsets", "*")
    assert committed(scene) == {"input": 4, REPARTITION: 3}


@pytest.mark.parametrize("lost", [CHANGELOG, REPARTITION])
def test_an_application_that_lacks_an_internal_topic_is_asked_about(scene, lost):
    application(scene, **{lost: None})
    assert asked(scene) == [("application_ahead", "app", [lost])]
    plan = scene.restore("--keep-offsets", "app", "--json")
    assert plan.facts("application_kept") == [{"application": "app", "topics": [lost]}]
    assert (committed(scene)["input"], len(scene.records(f"{OTHER}-0"))) == (4, 5)


def test_a_reset_application_keeps_none_of_its_state(scene):
    application(scene, **{CHANGELOG: None})
    plan = scene.restore("--reset-offsets", "app", "--json")

    assert committed(scene) == {"input": 0, REPARTITION: 5}
    assert scene.records(f"{OTHER}-0") == scene.records(f"{REPARTITION}-0") == []
    assert (scene.log_start(OTHER), plan.topics[OTHER]["returns"]) == (5, "definition")
    assert len(scene.records("input-0")) == 5


def test_an_application_of_which_nothing_returns_is_named_and_needs_no_answer(scene):
    application(scene, **dict.fromkeys(["input", CHANGELOG, OTHER, REPARTITION]))
    (named,) = scene.restore("--json").facts("application_starts_empty")
    assert (named["application"], committed(scene)) == ("app", {"input": 0, REPARTITION: 0})


def test_a_topic_belongs_to_the_application_with_the_longest_id(scene):
    read = commits("app", input=1) + commits("app-v2", input=1)
    cluster(scene, {offsets.TOPIC: read, "input": [(b"k", b"v")], "app-v2-a-changelog": None})
    assert asked(scene) == [("application_ahead", "app-v2", ["app-v2-a-changelog"])]
