"""Settings from a file, the environment and the command line. The later wins, key by key."""

import difflib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from pydantic_settings import BaseSettings, EnvSettingsSource, PydanticBaseSettingsSource

from logkeel.config.kafka.settings import KafkaSettings
from logkeel.config.settings import ENV_PREFIX, Settings
from logkeel.config.topics import is_switch
from logkeel.config.yaml_file import Document, KeyPath, parse_yaml, read_yaml
from logkeel.errors import ConfigError

# Kubernetes sets these for every Service whose name starts with "logkeel".
_INJECTED = re.compile(r"LOGKEEL_(?:[A-Z0-9]+_)*?(?:PORT|PORT_[0-9]+_.*|SERVICE_HOST|SERVICE_PORT.*)")
_MOST_PROBLEMS = 20
_SWITCHABLE = ("metadata", "topics")


class _Given(Settings):
    """Settings from exactly the values passed in."""

    @classmethod
    def settings_customise_sources(
        cls, settings_cls: type[BaseSettings], *args: Any, **sources: PydanticBaseSettingsSource
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return (sources["init_settings"],)


class _StoreNotNeeded(_Given):
    store: Any = None


def load_kafka_settings(path: Path | None, overrides: Mapping[str, object]) -> KafkaSettings:
    """For a command that reads no backup."""
    return _load(_StoreNotNeeded, path, overrides).kafka


def load_settings(path: Path | None = None, overrides: Mapping[str, object] | None = None) -> Settings:
    """`overrides` has dotted keys such as `store.url`; None values are passed over."""
    return _load(_Given, path, overrides or {})


def _load(model: type[Settings], path: Path | None, overrides: Mapping[str, object]) -> Settings:
    document = read_yaml(path) if path else Document(values={}, lines={})
    # The constructor would take a key with an underscore for its own, and overlook the case of others.
    if unknown := [key for key in document.values if key not in Settings.model_fields]:
        place = f"{path}, line {document.lines[unknown[0],]}"
        raise ConfigError(f"{place}: {_shown(unknown[0])} is not a setting{_suggestion((unknown[0],))}")
    values = document.values
    for section in _SWITCHABLE:
        if is_switch(
            switch := values.get(section)
        ):  # so that a variable for one of its keys does not undo it
            values = values | {section: {"enabled": switch}}
    values = _merged(values, _environment())
    given = {key: value for key, value in overrides.items() if value is not None}
    for dotted, value in given.items():
        for step in reversed(dotted.split(".")):
            value = {step: value}
        values = _merged(values, value)
    try:
        return model(**values)
    except ValidationError as error:
        details = error.errors(include_input=False, include_url=False)
    # A misspelt key explains the missing one beside it.
    misspelt = {detail["loc"][:-1] for detail in details if detail["type"] == "extra_forbidden"}
    details = [d for d in details if d["type"] != "missing" or d["loc"][:-1] not in misspelt]
    problems = []
    for detail in details[:_MOST_PROBLEMS]:
        key = tuple(str(step) for step in detail["loc"])
        origin = "" if ".".join(key) in given else _origin(key, path, document)
        problems.append(origin + _problem(key, detail))
    if len(details) > _MOST_PROBLEMS:
        problems.append(f"and {len(details) - _MOST_PROBLEMS} more")
    raise ConfigError("\n".join(dict.fromkeys(problems)))


def _environment() -> dict[str, Any]:
    source = EnvSettingsSource(Settings)
    # A Kubernetes Secret that was made from a file ends in a newline.
    variables = {
        name: text
        for name, value in source.env_vars.items()
        if name.startswith(ENV_PREFIX.lower()) and (text := (value or "").rstrip("\r\n"))
    }
    for name in variables:
        _check_variable(name.upper())
    values: dict[str, Any] = {}
    for section, field in Settings.model_fields.items():
        name = ENV_PREFIX + section.upper()
        if whole := variables.get(name.lower()):
            if section in _SWITCHABLE and is_switch(whole):
                whole = f"enabled: {whole}"
            elif not whole.lstrip().startswith("{"):
                first = next(path[1] for path in _keys(Settings, ()) if path[:-1] == (section,))
                example = f"{name}__{first.upper()}"
                raise ConfigError(f"{name} is a section; set one of its keys, such as {example}")
            values[section] = parse_yaml(whole, name, sections=False).values
        if nested := source.explode_env_vars(section, field, variables):
            values[section] = _merged(values.get(section), nested)
    return values


def _check_variable(name: str) -> None:
    if "__" not in name and _INJECTED.fullmatch(name):
        return
    key = tuple(name.removeprefix(ENV_PREFIX).lower().split("__"))
    known = _keys(Settings, ())
    if key in known:
        if len(key) > 1 and any(path[:-1] == key for path in known):
            raise ConfigError(f"{name} is a section; set its keys, with two underscores between the levels")
        return
    for path in known:
        if "_".join(path) == "_".join(key):
            meant = ENV_PREFIX + "__".join(path).upper()
            raise ConfigError(f"{name} is not a setting; two underscores part the levels: {meant}")
    if len(key) == 1 and key[0].partition("_")[0] not in Settings.model_fields:
        return  # such as LOGKEEL_CONFIG, or a script's LOGKEEL_VERSION
    if len(key) == 1:
        key = tuple(key[0].split("_", 1))
    wrong = next(key[:end] for end in range(1, len(key) + 1) if key[:end] not in known or end == len(key))
    if wrong[:-1] and not any(path[:-1] == wrong[:-1] for path in known):
        raise ConfigError(f"{name}: {'.'.join(wrong[:-1])} has no keys below it; give it as one value")
    raise ConfigError(f"{name}: {'.'.join(wrong)} is not a setting{_suggestion(wrong)}")


def _merged(base: Any, over: Any) -> Any:
    if not isinstance(base, dict) or not isinstance(over, dict):
        return over
    return {**base, **{key: _merged(base.get(key), value) for key, value in over.items()}}


def _origin(key: KeyPath, path: Path | None, document: Document) -> str:
    for length in range(len(key), 0, -1):
        variable = ENV_PREFIX + "__".join(key[:length]).upper()
        if os.environ.get(variable):
            return f"{variable}: "
        if length == len(key) and any(name.startswith(f"{variable}__") for name in os.environ):
            return ""  # a section that is wrong as a whole, and not all in one place
        if line := document.lines.get(key[:length]):
            return f"{path}, line {line}: "
    return ""


def _problem(key: KeyPath, detail: ErrorDetails) -> str:
    name = ".".join(map(_shown, key))
    match detail["type"]:
        case "missing" if key[0] == "store":
            return "no store is given: pass --store URL, or set store.url in a file named by --config"
        case "missing":
            return f"{name} is required"
        case "extra_forbidden" if key == ("redpanda", "noop_interval"):
            return f"{name} is not a setting, since every batch of that log is a change; remove it"
        case "extra_forbidden":
            return f"{name} is not a setting{_suggestion(key)}"
        case "model_type" | "dict_type":
            return f"{name} is a section, and needs `key: value` lines indented below it"
        case "string_type" | "path_type":
            return f"{name} must be one value; put it in quotes if it starts with [ or {{"
        case "tuple_type":
            return f"{name} must be a list of values, or one comma-separated value"
        case "bool_parsing" | "bool_type":
            return f"{name} must be true or false"
        case "int_parsing" | "int_type":
            return f"{name} must be a whole number"
        case _:
            return f"{name}: {detail['msg'].removeprefix('Value error, ').removeprefix('Input ')}"


def _shown(key: str) -> str:
    """A line that was pasted from a properties file can make a secret part of a key."""
    return re.sub(r"(?s)([=:]).+", r"\1...", key)


def _suggestion(key: KeyPath) -> str:
    known = _keys(Settings, ())
    word = re.sub(r"(?<=[a-z])(?=[A-Z])|[-. ]", "_", key[-1]).lower()
    siblings = [path[-1] for path in known if path[:-1] == key[:-1]]
    elsewhere = [".".join(path) for path in known if word in (path[-1], "_".join(path))]
    if close := difflib.get_close_matches(word, siblings, n=1, cutoff=0.9):
        return f"; did you mean {close[0]}?"
    if 0 < len(elsewhere) <= 3:
        return f"; did you mean {' or '.join(elsewhere)}? Each level is indented below the one before"
    if close := difflib.get_close_matches(word, siblings, n=1):
        return f"; did you mean {close[0]}?"
    return f"; the keys here are {', '.join(siblings)}"


def _keys(model: type[BaseModel], path: KeyPath) -> list[KeyPath]:
    keys = []
    for name, field in model.model_fields.items():
        keys.append((*path, name))
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                keys += _keys(kind, (*path, name))
    return keys
