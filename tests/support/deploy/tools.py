"""The real programs that judge the deployment files, fetched into the cache on first use."""

import functools
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

from tests.support.machine import ROOT, cache_entry, unavailable
from tests.support.stores.servers import bucket_of

DEPLOY = ROOT / "deploy"
_CONDA_PACKAGES = {
    "helm": "kubernetes-helm=4.2.0",
    "kustomize": "kustomize=5.8.1",
    "kube-apiserver": "kubernetes-server=1.34.3",
    "kubelet": "kubernetes-node=1.34.3",
    "etcd": "etcd=3.4.16",
    "docker-compose": "docker-compose=5.5.1",
}


def blocks(page, heading, language="sh"):
    """The code under one heading of a page of docs/."""
    section = (ROOT / "docs" / page).read_text().partition(f"# {heading}\n")[2]
    return re.findall(rf"```{language}\n(.*?)```", section.partition("\n##")[0], re.DOTALL)


def shipped_policy(use, section):
    """An IAM policy of deploy/iam, for the bucket of a `store:` section."""
    text = (DEPLOY / "iam" / f"{use}.json").read_text()
    return json.loads(text.replace("my-bucket", bucket_of(section)))


def run(*command, status=0, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert done.returncode == status, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


@functools.cache
def program(name):
    if name in _CONDA_PACKAGES:
        return _from_conda_forge(name)
    if found := shutil.which(name):
        return Path(found)
    if name in ("prometheus", "promtool"):
        return _from_debian("prometheus", name)
    return unavailable(name, "install it from your system's packages")


def _from_conda_forge(name):
    """Each is one Go binary, so nothing that its package depends on is needed."""
    package = _CONDA_PACKAGES[name]
    with cache_entry(package.replace("=", "-")) as folder:
        found = folder / "bin" / name
        if not found.exists():
            shutil.rmtree(folder, ignore_errors=True)
            create = ["micromamba", "create", "-y", "-q", "--no-deps", "-p", folder]
            _fetch(name, [*create, "--override-channels", "-c", "conda-forge", package])
        return found


def _from_debian(package, name):
    """Unpacked and not installed, which would need root and start a service. conda-forge has no promtool."""
    with cache_entry(f"debian-{package}") as folder:
        found = folder / "usr" / "bin" / name
        if not found.exists():
            shutil.rmtree(folder, ignore_errors=True)
            work = folder / "apt"
            (work / "lists" / "partial").mkdir(parents=True)
            apt = ["apt-get", "-qq", "-o", f"Dir::State::Lists={work}/lists", "-o", f"Dir::Cache={work}"]
            _fetch(name, [*apt, "update"])
            _fetch(name, [*apt, "download", package], cwd=work)
            _fetch(name, ["dpkg-deb", "--extract", *work.glob("*.deb"), folder])
            shutil.rmtree(work)
        if not found.exists():
            unavailable(name, "put it on the PATH")
        return found


def _fetch(name, command, cwd=None):
    if not shutil.which(command[0]):
        unavailable(name, f"{command[0]} would fetch it, and is not installed")
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    if done.returncode:
        unavailable(name, f"{command[0]} failed: {done.stderr[-500:]}")


def own_environment(home):
    """Without the developer's kubeconfig, plugins and proxies, so that no tool finds a real cluster."""
    return {"PATH": os.environ["PATH"], "HOME": str(home), "KUBECONFIG": os.devnull}
