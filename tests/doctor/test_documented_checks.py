"""docs/reference/doctor.md lists every check of `doctor`, and no other."""

import re

from tests.support.machine import ROOT

AREAS = "config|files|cluster|kraft|redpanda|topics|acl|store|backup|encryption|clock"


def test_the_reference_lists_every_check_in_the_code_and_no_other():
    package = ROOT / "src/logkeel"
    files = [*package.glob("doctor/*.py"), package / "cli/commands/doctor.py"]
    source = "".join(path.read_text() for path in files)
    settings = {"encryption.key_files", "kraft.metadata_log_dir"}  # spelt like checks
    in_code = set(re.findall(rf'"((?:{AREAS})\.\w+)"', source)) - settings
    names = " ".join(re.findall(r"^\| (`.*?) \|", (ROOT / "docs/reference/doctor.md").read_text(), re.M))
    assert set(re.findall(r"`(\w+\.\w+)`", names)) == in_code
