"""Writes the chart's generated files: its copies of the alerts and the dashboard, and values.schema.json.

Run it after a change to deploy/prometheus/alerts.yaml, deploy/grafana/dashboard.json or a configuration key.
"""

import json
from pathlib import Path
from typing import get_args

import yaml
from pydantic import BaseModel

from logkeel.config.metadata import MetadataSettings
from logkeel.config.settings import Settings
from logkeel.config.topics import TopicsSettings

ROOT = Path(__file__).resolve().parents[1]
CHART = ROOT / "helm" / "logkeel"
ALERTS = ROOT / "deploy" / "prometheus" / "alerts.yaml"
DASHBOARD = ROOT / "deploy" / "grafana" / "dashboard.json"

Schema = dict[str, object]


def generated_files() -> dict[Path, str]:
    alerts = f"# Generated from {ALERTS.relative_to(ROOT)}.\n{ALERTS.read_text()}"
    return {
        CHART / "files" / "alerts.yaml": alerts,
        CHART / "files" / "dashboard.json": DASHBOARD.read_text(),
        CHART / "values.schema.json": json.dumps(values_schema(), indent=2) + "\n",
    }


def section(**properties: Schema) -> Schema:
    return {"type": "object", "additionalProperties": False, "properties": properties}


def config_schema(model: type[BaseModel]) -> Schema:
    """Only the keys. logkeel judges their values, and accepts more spellings than a schema could list."""
    properties: dict[str, Schema] = {}
    for name, field in model.model_fields.items():
        kinds = (field.annotation, *get_args(field.annotation))
        models = [kind for kind in kinds if isinstance(kind, type) and issubclass(kind, BaseModel)]
        properties[name] = config_schema(models[0]) if models else {}
        if models in ([TopicsSettings], [MetadataSettings]):
            properties[name]["type"] = ["object", "boolean"]
    return section(**properties)


def values_schema() -> Schema:
    text: Schema = {"type": "string"}
    flag: Schema = {"type": "boolean"}
    mapping: Schema = {"type": "object"}
    count: Schema = {"type": "integer", "minimum": 0}
    texts: Schema = {"type": "object", "additionalProperties": text}
    mappings: Schema = {"type": "array", "items": mapping}
    wanted: Schema = {"enum": [True, False, "auto"]}
    duration: Schema = {"type": "string", "pattern": "^([0-9]+(ms|[smhdw]))+$"}
    name: Schema = {"type": "string", "pattern": "^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"}
    override = section(**{"enabled": flag, "for": duration, "severity": text})
    alerts = [
        rule["alert"] for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]
    ]
    values = {
        "config": config_schema(Settings),
        "image": section(
            repository={"type": "string", "minLength": 1},
            tag={"type": ["string", "integer"]},
            digest=text,
            pullPolicy={"enum": ["Always", "IfNotPresent", "Never"]},
        ),
        "imagePullSecrets": mappings,
        "secrets": {"type": "array", "items": name, "uniqueItems": True},
        "env": mappings,
        "envFrom": mappings,
        "extraVolumes": mappings,
        "extraVolumeMounts": mappings,
        "fullnameOverride": {"type": "string", "maxLength": 45},
        "serviceAccount": section(create=flag, name=text, annotations=texts),
        "replicas": count,
        "resources": mapping,
        "terminationGracePeriodSeconds": count,
        "podDisruptionBudget": section(enabled=flag),
        "service": section(enabled=flag, annotations=texts),
        "podLabels": texts,
        "podAnnotations": texts,
        "podSecurityContext": mapping,
        "securityContext": mapping,
        "priorityClassName": text,
        "nodeSelector": texts,
        "tolerations": mappings,
        "affinity": mapping,
        "sidecar": section(
            dataVolume=name,
            dataMountPath={"type": "string", "pattern": "^/"},
            native=flag,
            securityContext=mapping,
            resources=mapping,
            prestart=section(
                args={"type": "array", "items": {"type": ["string", "integer"]}},
                env=mappings,
                volumeMounts=mappings,
            ),
            podSelector=texts,
        ),
        "verification": section(
            enabled=flag,
            schedule=text,
            activeDeadlineSeconds={"type": "integer", "minimum": 1},
            resources=mapping,
            drill=section(enabled=flag, image=text, kafkaHome=text, scratch=mapping),
        ),
        "podMonitor": section(enabled=wanted, labels=texts, interval=duration),
        "prometheusRule": section(
            enabled=wanted,
            labels=texts,
            scope=text,
            runbookUrl=text,
            alertLabels=texts,
            overrides={"type": "object", "propertyNames": {"enum": alerts}, "additionalProperties": override},
        ),
        "dashboard": section(enabled=flag, labels=texts, annotations=texts),
        # Helm gives every dependency `global`, and a parent's condition usually names `enabled`.
        "global": mapping,
        "enabled": flag,
    }
    return {"$schema": "http://json-schema.org/draft-07/schema#", **section(**values)}


if __name__ == "__main__":
    for path, content in generated_files().items():
        path.write_text(content)
