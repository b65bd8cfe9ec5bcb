"""Any record of any type and version, drawn from the layouts."""

from hypothesis import strategies as st

from logkeel.metadata.records.ids import id_text
from logkeel.metadata.records.layouts import CONTROL_LAYOUTS, METADATA_LAYOUTS
from logkeel.metadata.records.schema import Struct

EVERY_VERSION = [
    (layout, version)
    for layout in METADATA_LAYOUTS + CONTROL_LAYOUTS
    for version in range(layout.newest_version + 1)
]
PRIMITIVES = {
    "bool": st.booleans(),
    **{f"int{bits}": st.integers(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) for bits in (8, 16, 32, 64)},
    "uint16": st.integers(0, 2**16 - 1),
    "float64": st.floats(allow_nan=False),
    "string": st.text(max_size=8),
    "bytes": st.binary(max_size=8),
    "uuid": st.binary(min_size=16, max_size=16).map(id_text),
}
UNKNOWN_TAGS = st.dictionaries(st.integers(20, 300), st.binary(max_size=4), max_size=2).map(
    lambda tags: tuple(sorted(tags.items()))
)


def structs(struct, version, primitives=PRIMITIVES):
    fields = {}
    for field in struct.fields:
        if field.since > version:
            continue
        nested = isinstance(field.kind, Struct)
        values = structs(field.kind, version, primitives) if nested else primitives[field.kind]
        if field.array:
            # Kafka holds the structs that have a name in a set.
            named = nested and field.kind.fields[0].name == "name"
            values = st.lists(values, max_size=3, unique_by=(lambda x: x.name) if named else None).map(tuple)
        if field.nullable_since is not None:
            values = st.none() | values
        fields[field.name] = st.just(version) if field.name == "version" else values
    return st.builds(struct.cls, unknown_tags=UNKNOWN_TAGS, **fields)


def colliding_records():
    """Records over so few names and numbers that they often refer to each other."""
    few = PRIMITIVES | dict.fromkeys(("int8", "int16", "int32", "int64"), st.sampled_from([1, 0, 2, 5, -1]))
    few |= {
        "string": st.sampled_from(["orders", "", "\x1b[2J\n"]),
        "uuid": st.sampled_from([id_text(number.to_bytes(16)) for number in (101, 102)]),
    }
    layouts = METADATA_LAYOUTS + CONTROL_LAYOUTS
    return st.one_of([structs(layout.struct, layout.newest_version, few) for layout in layouts])
