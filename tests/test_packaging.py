"""logkeel as users install it: outside the checkout, and with other versions than `.venv` has."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from logkeel import __version__
from logkeel.cli.main import COMMANDS
from tests.support.machine import ROOT, cache_entry, unavailable

NEWEST_PYTHON = "3.15"
UV = [sys.executable, "-m", "uv", "--quiet", "--no-config"]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = sorted(PROJECT["optional-dependencies"].keys() - {"benchmarks", "fuzz", "dev", "kerberos"})
"""Those for users. Kerberos must be compiled, and has tests of its own."""

# What works on the demo's backup with no cluster. Every other command must say what it lacks, and exit 2.
WORKING = {
    "keygen": "",
    "completion": "bash",
    **dict.fromkeys(["status", "verify", "drill", "history", "show"], "--store demo/bucket"),
    "prune": "--store demo/bucket --keep 30d --dry-run",
    "accept-gaps": "--store demo/bucket --dry-run",
}
IMPORT_ALL = """
import importlib, logkeel, pkgutil
for module in pkgutil.walk_packages(logkeel.__path__, "logkeel."):
    module.name.endswith("__main__") or importlib.import_module(module.name)
"""


def run(*command, **options):
    env = {name: value for name, value in os.environ.items() if not name.startswith(("LOGKEEL_", "KAFKA_"))}
    done = subprocess.run(
        command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options
    )
    assert done.returncode == 0, done.stdout[-20000:] + done.stderr[-5000:]
    return done


def tracked(*paths):
    return run("git", "ls-files", "-z", *paths, cwd=ROOT).stdout.split("\0")[:-1]


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """What git would hand to a user, and nothing that only lies in this checkout."""
    folder = tmp_path_factory.mktemp("clone")
    for name in tracked():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    run("git", "init", "-q", cwd=folder)
    run("git", "add", ".", cwd=folder)
    run("git", "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-qm", "all", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def lowest(clone, tmp_path_factory):
    """A wheel, built from the source distribution, with the lowest versions that it allows."""
    folder = tmp_path_factory.mktemp("lowest")
    run(*UV, "build", "--python", sys.executable, "--out-dir", folder, clone)
    run(*UV, "venv", "--python", sys.executable, folder / "venv")
    wanted = [
        *PROJECT["dependencies"],
        *(r for extra in EXTRAS for r in PROJECT["optional-dependencies"][extra]),
    ]
    floors = [re.sub(r">=([^,;]+)[^;]*", r"==\1", requirement) for requirement in wanted]
    assert [floor for floor in floors if "==" not in floor.partition(";")[0]] == [], "each needs a floor"
    wheel = folder / f"logkeel-{__version__}-py3-none-any.whl"
    run(*UV, "pip", "install", "--python", folder / "venv", f"{wheel}[{','.join(EXTRAS)}]", *floors)
    return folder / "venv"


def check_installation(venv, folder):
    where = run(venv / "bin/python", "-c", "import logkeel; print(logkeel.__path__[0])", cwd=folder).stdout
    packages = Path(where.strip()).parent
    assert packages.is_relative_to(venv)
    for name in tracked("src"):
        assert (packages / name.removeprefix("src/")).read_bytes() == (ROOT / name).read_bytes()

    assert "They are identical." in run(venv / "bin/logkeel", "demo", "--keep", "demo", cwd=folder).stdout
    expected = {f"{name} --help": 0 for name in COMMANDS}
    expected |= {f"{name} {arguments}": 0 for name, arguments in WORKING.items()}
    expected |= dict.fromkeys(COMMANDS.keys() - {"demo", *WORKING}, 2)
    script = ROOT / "tests" / "support" / "every_command.py"
    done = run(venv / "bin/python", "-I", script, json.dumps(list(expected)), cwd=folder)
    assert "Traceback" not in done.stderr, done.stderr[done.stderr.find("Traceback") :][:5000]
    assert json.loads(done.stdout) == expected


def test_the_readmes_first_command_installs_and_so_does_a_git_url(clone, tmp_path):
    command = re.search(r"```sh\n(.*)\n", (ROOT / "README.md").read_text())[1]
    assert "They are identical." in run("sh", "-c", command, cwd=clone).stdout

    venv = clone / ".venv"
    run(venv / "bin/pip", "install", "--no-deps", "--force-reinstall", f"git+{clone.as_uri()}", cwd=tmp_path)
    check_installation(venv, tmp_path)


def test_a_wheel_works_with_the_lowest_versions_that_it_allows(lowest, tmp_path):
    run(lowest / "bin/python", "-c", IMPORT_ALL, cwd=tmp_path)
    check_installation(lowest, tmp_path)


def run_fast_tests(venv, *paths):
    run(*UV, "pip", "install", "--python", venv, *PROJECT["optional-dependencies"]["dev"])
    options = ["-q", "-p", "no:cacheprovider", "-p", "tests.support.without_kafka"]
    assert " passed" in run(venv / "bin/python", "-m", "pytest", *options, *paths, cwd=ROOT).stdout


@pytest.mark.long
@pytest.mark.timeout(3600)
def test_the_stores_and_the_settings_pass_with_the_lowest_versions(lowest):
    run_fast_tests(lowest, "tests/stores", "tests/config", "tests/cli")


@pytest.mark.long
@pytest.mark.timeout(3600)
def test_the_fast_tests_pass_on_the_newest_python(clone, tmp_path):
    micromamba = shutil.which("micromamba") or unavailable("micromamba", "it fetches the newest Python")
    with cache_entry(f"python-{NEWEST_PYTHON}") as folder:
        if not (folder / "bin/python").exists():
            channel = ["--override-channels", "-c", "conda-forge"]
            run(micromamba, "create", "-y", "-q", "-p", folder, *channel, f"python={NEWEST_PYTHON}")
    run(*UV, "venv", "--python", folder / "bin/python", tmp_path / "venv")
    run(*UV, "pip", "install", "--python", tmp_path / "venv", f"{clone}[{','.join(EXTRAS)}]")
    run_fast_tests(tmp_path / "venv")
