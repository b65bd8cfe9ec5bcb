import runpy

from logkeel.metadata.records.layouts import NEWEST_KAFKA
from tests.support.machine import ROOT


def test_the_layouts_are_what_the_generator_makes_of_the_newest_kafkas_jars(kafka_dist):
    generator = runpy.run_path(str(ROOT / "scripts" / "generate_metadata_layouts.py"))
    jars = kafka_dist.jar("kafka-metadata"), kafka_dist.jar("kafka-clients")
    specs = [spec for jar in jars for spec in generator["read_specs"](jar)]
    assert (kafka_dist.version, len(specs) > 30) == (NEWEST_KAFKA, True)
    files = generator["render"](generator["merge"]([(NEWEST_KAFKA, specs)]), [NEWEST_KAFKA])
    for name, text in files.items():
        # The committed files also hold a type that only older releases have.
        committed = iter((generator["PACKAGE"] / name).read_text().splitlines())
        lines = generator["formatted"](name, text).splitlines()
        assert [line for line in lines if not line.startswith("Generated:") and line not in committed] == []
