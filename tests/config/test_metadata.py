import pytest

from logkeel.config.loading import load_settings
from logkeel.errors import ConfigError

BASE = "store: {url: ./backup}\nkafka: {bootstrap_servers: '127.0.0.1:9092'}\n"


def settings_of(tmp_path, text):
    (tmp_path / "config.yaml").write_text(BASE + text)
    return load_settings(tmp_path / "config.yaml")


@pytest.mark.parametrize(
    ("text", "interval"),
    [
        ("", 10),
        ("topics: false", 10),
        ("metadata: false", None),
        ("topics: {include: orders}", None),
        ("kraft: {remote: true}", None),
        ("topics: true\nmetadata: true", 10),
        ("kraft: {remote: true}\nmetadata: {interval: 1m}", 60),
    ],
)
def test_brokers_are_polled_unless_a_section_names_another_log(tmp_path, text, interval):
    settings = settings_of(tmp_path, text)
    for each in (settings, settings.with_topics(["orders-*"])):
        polled = each.polled_metadata()
        assert (polled and polled.interval) == interval


def test_a_variable_turns_it_off_and_one_for_a_key_does_not_turn_it_on(tmp_path, monkeypatch):
    monkeypatch.setenv("LOGKEEL_METADATA__INTERVAL", "5s")
    assert settings_of(tmp_path, "metadata: false").polled_metadata() is None
    monkeypatch.setenv("LOGKEEL_METADATA", "off")
    assert settings_of(tmp_path, "").polled_metadata() is None


def test_an_interval_that_would_count_as_stale_is_refused(tmp_path):
    with pytest.raises(ConfigError, match=r"metadata\.interval"):
        settings_of(tmp_path, "metadata: {interval: 5m}")
