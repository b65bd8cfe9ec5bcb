import re
import shlex

import pytest

from tests.support.builders.backups import run
from tests.support.machine import ROOT


@pytest.mark.parametrize("page", ["inspecting", "verification", "retention"])
def test_every_example_runs(page, rich_store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOGKEEL_STORE__URL", str(rich_store))
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/reference" / f"{page}.md").read_text(), re.DOTALL)
    assert blocks
    for line in "".join(blocks).splitlines():
        assert run(*shlex.split(line)[1:]).out
