"""The reference and the example, held to the settings classes."""

import re
from typing import get_args

import pytest
from pydantic import BaseModel, TypeAdapter

from logkeel.config.kafka.access import kafka_access
from logkeel.config.kafka.settings import KafkaSettings, SecuritySettings
from logkeel.config.loading import load_settings
from logkeel.config.settings import Settings
from tests.support.machine import ROOT

PAGE = (ROOT / "docs/reference/configuration.md").read_text()
EXAMPLE = ROOT / "config.example.yaml"
ROWS = re.findall(r"^\| `([a-z_]+(?:\.[a-z_]+)+)` \|(.*?)\|(.*)\|$", PAGE, re.MULTILINE)


def fields_of(model, prefix=""):
    """`kafka.controllers` has one row, since it repeats keys of `kafka`."""
    for name, field in model.model_fields.items():
        kinds = (field.annotation, *get_args(field.annotation))
        section = next((k for k in kinds if isinstance(k, type) and issubclass(k, BaseModel)), None)
        if section is None or prefix + name == "kafka.controllers":
            yield prefix + name, field
        else:
            yield from fields_of(section, f"{prefix}{name}.")


FIELDS = dict(fields_of(Settings))


def security(**settings):
    return kafka_access(KafkaSettings(bootstrap_servers="a:1", **settings)).brokers.security()


# These stay unset in the settings, so that a properties file can give them, and get their default later.
LATE_DEFAULTS = {
    "kafka.tls.verify_hostname": lambda: security(security_protocol="SSL").tls.verify_hostname,
    "kafka.sasl.service_name": lambda: security(sasl={"mechanism": "GSSAPI"}).login.service,
}


def test_the_reference_explains_every_key_once_and_no_other():
    assert sorted(key for key, _, meaning in ROWS if meaning.strip()) == sorted(FIELDS)


def test_the_reference_gives_the_real_defaults():
    """A default in backticks is a value to type. Words say what happens when the key is unset."""
    for key, default, _ in ROWS:
        field = FIELDS[key]
        assert field.is_required() == (default.strip() == "required"), key
        if typed := re.fullmatch(r" `(.*)` ", default):
            real = LATE_DEFAULTS[key]() if key in LATE_DEFAULTS else field.default
            assert TypeAdapter(field.rebuild_annotation()).validate_python(typed[1]) == real, key
        else:
            assert key not in LATE_DEFAULTS
            assert field.is_required() or field.default in (None, ()), key


def test_the_row_of_the_controllers_section_names_its_keys():
    (meaning,) = (meaning for key, _, meaning in ROWS if key == "kafka.controllers")
    assert set(re.findall(r"`(\w+)`", meaning)) == SecuritySettings.model_fields.keys()


@pytest.mark.parametrize("page", ["configuration", "stores", "kafka-access", "encryption"])
def test_the_examples_about_one_section_load_and_every_variable_is_a_setting(page, tmp_path):
    text = (ROOT / "docs/reference" / f"{page}.md").read_text()
    for block in re.findall(r"```yaml\n(.*?)```", text, re.DOTALL):
        store = "" if block.startswith("store:") else "store: {url: s3://my-bucket/prod}\n"
        (tmp_path / "config.yaml").write_text(store + block)
        load_settings(tmp_path / "config.yaml")
    for variable in re.findall(r"LOGKEEL_(\w+__\w+)", text):
        assert variable.lower().replace("__", ".") in FIELDS


@pytest.mark.parametrize("block", re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL), ids=len)
def test_the_examples_of_the_reference_load(block, tmp_path):
    (tmp_path / "config.yaml").write_text(block)
    assert load_settings(tmp_path / "config.yaml").kraft


def test_the_example_loads_as_it_is():
    settings = load_settings(EXAMPLE)
    assert settings.kraft.metadata_log_dir
    assert kafka_access(settings.kafka).controllers


def test_the_example_loads_with_every_commented_key_turned_on(tmp_path):
    path = tmp_path / "config.yaml"
    path.write_text(re.sub(r"(?m)^( *)# ( *[a-z_]+:( |$))", r"\1\2", EXAMPLE.read_text()))
    settings = load_settings(path)
    assert all([settings.topics, settings.redpanda, settings.retention.keep, settings.store.endpoint])
