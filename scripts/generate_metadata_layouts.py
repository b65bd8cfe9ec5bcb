"""Write metadata/records.py and metadata/layouts.py from the message specs in Kafka's jars.

    python scripts/generate_metadata_layouts.py 3.3.1 4.4.0

Name the oldest release and the newest; Maven fetches the jars. The newest spec of a type wins, and types
that it has retired are kept. Only names, types, versions, tags and defaults are taken from the specs.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1] / "src" / "logkeel" / "metadata" / "records"
COPY_GOAL = "org.apache.maven.plugins:maven-dependency-plugin:2.8:copy"
CONTROL_TYPES = {
    "LeaderChangeMessage": 2,
    "SnapshotHeaderRecord": 3,
    "SnapshotFooterRecord": 4,
    "KRaftVersionRecord": 5,
    "VotersRecord": 6,
}
# Kafka nests its structs in their records; here they share one module.
RENAMED = {
    ("LeaderChangeMessage", "Voter"): "LeaderChangeVoter",
    ("VotersRecord", "Endpoint"): "VoterEndpoint",
}
SECRET = {
    "ConfigRecord": {"Value"},
    "UserScramCredentialRecord": {"Salt", "StoredKey", "ServerKey"},
}
# For each of Kafka's types: the annotation, and the default where the spec gives none.
PRIMITIVES = {
    "bool": ("bool", "False"),
    "bytes": ("bytes", 'b""'),
    "float64": ("float", "0.0"),
    "string": ("str", '""'),
    "uuid": ("Uuid", "ZERO_ID"),
    **dict.fromkeys(["int8", "int16", "uint16", "int32", "int64"], ("int", "0")),
}


def fetch_specs(release, folder):
    specs = []
    for artifact in ("kafka-metadata", "kafka-clients"):
        coordinates = f"org.apache.kafka:{artifact}:{release}"
        command = [
            "mvn",
            "-q",
            "-B",
            COPY_GOAL,
            f"-Dartifact={coordinates}",
            f"-DoutputDirectory={folder}",
        ]
        if subprocess.run(command, cwd=folder, check=False).returncode:
            sys.exit(f"Maven could not fetch {coordinates}")
        specs += read_specs(Path(folder, f"{artifact}-{release}.jar"))
    return specs


def read_specs(jar):
    with zipfile.ZipFile(jar) as archive:
        return [
            json.loads(re.sub(r"(?m)^\s*//.*$", "", archive.read(name).decode()), strict=False)
            for name in archive.namelist()
            if name.endswith(".json")
            and (name.startswith("common/metadata/") or Path(name).stem in CONTROL_TYPES)
        ]


def bounds(versions):
    low, _, high = versions.rstrip("+").partition("-")
    return int(low), None if versions.endswith("+") else int(high or low)


def shape(spec, fields, version):
    """What the bytes of one version depend on. Names and tagged fields may change without harm."""
    return [
        shape(spec, inner, version) if (inner := struct_fields(spec, field)) else field["type"]
        for field in fields
        if "tag" not in field and bounds(field["versions"])[0] <= version
    ]


def struct_fields(spec, field):
    common = {struct["name"]: struct["fields"] for struct in spec.get("commonStructs", [])}
    return field.get("fields") or common.get(field["type"].removeprefix("[]"))


def merge(releases):
    """The newest spec of each type, keyed by (is control, type id)."""
    merged = {}
    for release, specs in releases:
        for spec in specs:
            name = spec["name"]
            key = (True, CONTROL_TYPES[name]) if name in CONTROL_TYPES else (False, spec["apiKey"])
            if spec["flexibleVersions"] != "0+" or bounds(spec["validVersions"])[0] != 0:
                sys.exit(f"{name} of {release} drops a version or is not flexible; the codec expects neither")
            if old := merged.get(key):
                for version in range(bounds(old["validVersions"])[1] + 1):
                    if shape(old, old["fields"], version) != shape(spec, spec["fields"], version):
                        print(f"note: {name} v{version} has another shape in {release} than before")
            merged[key] = spec
    return dict(sorted(merged.items()))


def snake(name):
    name = name.replace("KRaft", "Kraft").replace("EndPoint", "Endpoint")
    return re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()


def constant(name):
    return "_" + snake(name).upper()


def emit_struct(spec, name, fields, classes, layouts):
    members, entries = [], []
    for field in fields:
        kind = field["type"].removeprefix("[]")
        is_array = kind != field["type"]
        if inner := struct_fields(spec, field):
            annotation = RENAMED.get((spec["name"], kind), kind)
            emit_struct(spec, annotation, inner, classes, layouts)
            default, arguments = None, [constant(annotation)]
        else:
            annotation, default = PRIMITIVES[kind]
            arguments = [f'"{kind}"']
        if is_array:
            annotation, default = f"tuple[{annotation}, ...]", "()"
            arguments.append("array=True")
        since, until = bounds(field["versions"])
        if until is not None:
            sys.exit(f"{name}.{field['name']} ends at version {until}; the codec knows no such field yet")
        if since:
            arguments.append(f"since={since}")
        if "tag" in field:
            arguments.append(f"tag={field['tag']}")
        if "nullableVersions" in field:
            annotation += " | None"
            arguments.append(f"nullable_since={bounds(field['nullableVersions'])[0]}")

        member = f"    {snake(field['name'])}: {annotation}"
        if "default" in field:
            given = str(field["default"])
            literal = repr(given) if kind == "string" else given
            member += " = " + {"null": "None", "true": "True", "false": "False"}.get(given, literal)
        elif since or "tag" in field:
            member += f" = {default}"
        elif field["name"] in SECRET.get(name, ()):
            member += " = field(repr=False)"
        members.append(member)
        entries.append(f'Field("{snake(field["name"])}", {", ".join(arguments)}),')

    text = "\n".join(
        [
            "@dataclass(frozen=True, slots=True, kw_only=True)",
            f"class {name}:",
            *members,
            "    unknown_tags: UnknownTags = field(default=(), repr=False)",
        ]
    )
    if classes.setdefault(name, text) != text:
        sys.exit(f"two different structs are named {name}; add one to RENAMED")
    layouts[name] = f"{constant(name)} = Struct(records.{name}, ({''.join(entries)}))"


def render(merged, releases):
    classes, layouts, names, tables = {}, {}, {False: [], True: []}, {False: [], True: []}
    for (is_control, type_id), spec in merged.items():
        name = spec["name"]
        emit_struct(spec, name, spec["fields"], classes, layouts)
        names[is_control].append(name)
        tables[is_control].append(f"Layout({type_id}, {bounds(spec['validVersions'])[1]}, {constant(name)}),")
    origin = f"Generated: python scripts/generate_metadata_layouts.py {' '.join(releases)}"
    records = [
        f'"""The records of the KRaft metadata log.\n\n{origin}\n"""',
        "from dataclasses import dataclass, field",
        "from logkeel.metadata.records.ids import ZERO_ID, Uuid\n"
        "from logkeel.metadata.records.schema import UnknownTags",
        *classes.values(),
        f"MetadataRecord = {' | '.join(names[False])}",
        f"ControlRecord = {' | '.join(names[True])}",
        "AnyRecord = MetadataRecord | ControlRecord",
    ]
    table = [
        f'"""How each record lies in its bytes.\n\n{origin}\n"""',
        "from logkeel.metadata.records import definitions as records\n"
        "from logkeel.metadata.records.schema import Field, Layout, Struct",
        f'NEWEST_KAFKA = "{releases[-1]}"',
        "\n".join(layouts.values()),
        f"METADATA_LAYOUTS = ({''.join(tables[False])})",
        f"CONTROL_LAYOUTS = ({''.join(tables[True])})",
    ]
    return {"definitions.py": "\n\n".join(records), "layouts.py": "\n\n".join(table)}


def formatted(name, text):
    command = [sys.executable, "-m", "ruff", "format", "--stdin-filename", str(PACKAGE / name)]
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("releases", nargs="+", help="Kafka releases, oldest first")
    parser.add_argument("--to", type=Path, default=PACKAGE, help="the folder to write into")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        merged = merge([(release, fetch_specs(release, folder)) for release in arguments.releases])
    for name, text in render(merged, arguments.releases).items():
        (arguments.to / name).write_text(formatted(name, text))


if __name__ == "__main__":
    main()
