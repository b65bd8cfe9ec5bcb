import pytest

from logkeel.errors import ConfigError
from logkeel.recovery.node.config import NodeProperties

PLAIN = (
    "node.id=1\nprocess.roles=broker,controller\nlog.dirs=/a,/b\ncontroller.quorum.voters=1@x:9093,2@y:9093\n"
)


def read(tmp_path, data, **flags):
    (path := tmp_path / "server.properties").write_bytes(data.encode() if isinstance(data, str) else data)
    return NodeProperties(path, {key.replace("_", "."): value for key, value in flags.items()}).config()


@pytest.mark.parametrize(
    "saved",
    [
        PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        PLAIN.replace("=", " = ").replace(",", " , ").replace("\n", "  \n"),
        PLAIN.replace(",", ",\\\n    "),
        PLAIN.replace("/a,/b", "/a/,/b//,").replace("node.id", "broker.id").replace("log.dirs", "log.dir"),
        "# caf\xe9\nnode.id=7\n".encode("latin-1") + PLAIN.encode() + b"ssl.key.password=${file:/x:y}\n",
    ],
)
def test_a_file_as_it_is_really_saved_gives_the_same_node(tmp_path, saved):
    node = read(tmp_path, saved)
    assert node == read(tmp_path, PLAIN)
    assert (node.id, node.static_voters, node.controllers) == (1, (1, 2), ("x:9093", "y:9093"))
    assert list(map(str, node.directories)) == ["/a", "/b"]


def test_a_flag_beats_a_variable_which_beats_the_file(tmp_path, monkeypatch):
    monkeypatch.setenv("KAFKA_NODE_ID", "2")
    monkeypatch.setenv("KAFKA_CFG_METADATA_LOG_DIR", "/b")
    monkeypatch.setenv("KAFKA_LOG_DIR", "/where/bitnami/writes/its/text/logs")
    assert read(tmp_path, PLAIN).id == 2 and read(tmp_path, PLAIN, node_id="3").id == 3
    assert list(map(str, read(tmp_path, PLAIN).directories)) == ["/b", "/a"]


def test_a_dedicated_controller_has_only_its_metadata_directory(tmp_path):
    assert list(map(str, read(tmp_path, PLAIN, process_roles="controller").directories)) == ["/a"]


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("node.id=1", "", "does not set node.id"),
        ("node.id=1", "node.id=one", "node.id must be a whole number"),
        ("node.id=1", "node.id=${env:ID}", "placeholder.*--node-id"),
        ("broker,controller", "both", "process.roles must be"),
        ("log.dirs=/a,/b", "log.dirs=,", "does not set log.dirs"),
        ("1@x:9093", "x:9093", "id before each voter"),
        ("1@x:9093", "1@x", "not an address"),
        ("controller.quorum.voters", "voters", "--quorum-voters or --bootstrap-controllers"),
        ("node.id=1", "#" * 2**20, "at most 1 MiB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_explained(tmp_path, old, new, complaint):
    with pytest.raises(ConfigError, match=complaint):
        read(tmp_path, PLAIN.replace(old, new))
