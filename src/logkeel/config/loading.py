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

from logkeel.config.kafka import KafkaSettings
from logkeel.config.settings import ENV_PREFIX, Settings
from logkeel.config.yaml_file import Document, KeyPath, parse_yaml, read_yaml
from logkeel.errors import ConfigError

# Kubernetes sets these for every Service whose name starts with "logkeel".
_INJECTED = re.compile(r"LOGKEEL_(?:[A-Z0-9]+_)*?(?:PORT|PORT_[0-9]+_.*|SERVICE_HOST|SERVICE_PORT.*)")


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
    values = _merged(document.values, _environment())
    given = {key: value for key, value in overrides.items() if value is not None}
    for dotted, value in given.items():
        for step in reversed(dotted.split(".")):
            value = {step: value}
        values = _merged(values, value)
    if unknown := [key for key in values if key.startswith("_")]:  # the constructor would take these itself
        raise ConfigError(f"{path}, line {document.lines[unknown[0],]}: {unknown[0]} is not a setting")
    try:
        return model(**values)
    except ValidationError as error:
        details = error.errors(include_input=False, include_url=False)
    # A misspelt key explains the missing one beside it.
    misspelt = {detail["loc"][:-1] for detail in details if detail["type"] == "extra_forbidden"}
    details = [d for d in details if d["type"] != "missing" or d["loc"][:-1] not in misspelt]
    problems = []
    for detail in details:
        key = tuple(str(step) for step in detail["loc"])
        origin = "" if ".".join(key) in given else _origin(key, path, document)
        problems.append(origin + _problem(key, detail))
    raise ConfigError("\n".join(dict.fromkeys(problems)))


def _environment() -> dict[str, Any]:
    for name in os.environ:
        if not name.startswith(ENV_PREFIX) or ("__" not in name and _INJECTED.fullmatch(name)):
            continue
        section, nested, _ = name.removeprefix(ENV_PREFIX).lower().partition("__")
        head, _, rest = section.partition("_")
        if rest and head in Settings.model_fields:
            meant = f"{ENV_PREFIX}{head.upper()}_{name.removeprefix(ENV_PREFIX)[len(head) :]}"
            raise ConfigError(f"{name} is not a setting; two underscores part the levels: {meant}")
        if nested and section not in Settings.model_fields:
            raise ConfigError(f"{name}: {section} is not a section{_suggestion((section,))}")
    values = EnvSettingsSource(Settings)()
    return {
        key: parse_yaml(value, ENV_PREFIX + key.upper()).values if isinstance(value, str) else value
        for key, value in values.items()
    }


def _merged(base: Any, over: Any) -> Any:
    if not isinstance(base, dict) or not isinstance(over, dict):
        return over
    return {**base, **{key: _merged(base.get(key), value) for key, value in over.items()}}


def _origin(key: KeyPath, path: Path | None, document: Document) -> str:
    for length in range(len(key), 0, -1):
        variable = ENV_PREFIX + "__".join(key[:length]).upper()
        if os.environ.get(variable):
            return f"{variable}: "
        if line := document.lines.get(key[:length]):
            return f"{path}, line {line}: "
    return ""


def _problem(key: KeyPath, detail: ErrorDetails) -> str:
    name = ".".join(key)
    match detail["type"]:
        case "missing" if key[0] == "store":
            return "no store is given: pass --store URL, or set store.url in a file named by --config"
        case "missing":
            return f"{name} is required"
        case "extra_forbidden":
            return f"{name} is not a setting{_suggestion(key)}"
        case "model_type" | "dict_type":
            return f"{name} is a section, and needs `key: value` lines indented below it"
        case "string_type" | "path_type":
            return f"{name} must be one value; put it in quotes if it starts with [ or {{"
        case "tuple_type":
            return f"{name} must be a list of values, or one comma-separated value"
        case _:
            return f"{name}: {detail['msg'].removeprefix('Value error, ')}"


def _suggestion(key: KeyPath) -> str:
    known = _keys(Settings, ())
    word = re.sub(r"(?<=[a-z])(?=[A-Z])|[-. ]", "_", key[-1]).lower()
    siblings = [path[-1] for path in known if path[:-1] == key[:-1]]
    elsewhere = [".".join(path) for path in known if word in (path[-1], "_".join(path))]
    if word not in siblings and 0 < len(elsewhere) <= 3:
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
