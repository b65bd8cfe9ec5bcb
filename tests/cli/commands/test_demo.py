import re

from tests.support.cli import logkeel


def test_the_demo_tells_the_whole_story_and_ignores_the_users_settings(tmp_path):
    real = tmp_path / "real"
    env = {"LOGKEEL_STORE__URL": str(real), "LOGKEEL_CONFIG": "/no/such/file", "TMPDIR": str(tmp_path)}
    out = logkeel("demo", env=env).out

    rows = re.findall(r"^ +(\d+) +(\d+) +([\d.]+) s +(\d+) +(\d+) *(.*)$", out, re.MULTILINE)
    by_remark = {row[5]: [float(cell) for cell in row[:5]] for row in rows}
    committed, durable, *_ = by_remark["the store has stopped answering"]
    assert durable < committed
    committed, durable, lag, parts, _ = by_remark["the store is back"]
    assert (durable, lag) == (committed, 0) and parts > 1
    assert by_remark["the parts are consolidated"] == [272, 272, 0, 0, 1]
    first, second = re.findall(r"bytes, sha256 (\w+)", out)
    assert first == second
    assert "offset 105: topic scratch deleted" in out
    assert out.index("no leader") < out.index("Published the plan") < out.index("Kafka may start")
    assert list(tmp_path.iterdir()) == []


def test_kafka_boots_from_what_the_demo_restored(tmp_path, cluster_factory):
    logkeel("demo", "--keep", tmp_path / "kept")
    cluster = cluster_factory(controllers=[1], start=False, cluster_id="Zml4dHVyZS1yaWNoLTAwMQ")
    cluster.node(1).use_log_dirs(tmp_path / "kept" / "restored")
    cluster.start()
    cluster.change_metadata()
    assert cluster.quorum().high_watermark > 272


def test_the_demo_refuses_a_directory_in_use_and_a_real_store(tmp_path):
    (tmp_path / "precious").write_text("mine")
    assert "is not empty" in logkeel("demo", "--keep", tmp_path, status=2).err
    assert "a store of its own" in logkeel("demo", "--store", tmp_path, status=2).err
    assert [path.name for path in tmp_path.iterdir()] == ["precious"]
