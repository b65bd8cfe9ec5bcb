"""What the cases share: servers, measuring a command, and printing a figure beside its target."""

import os
import shutil
import statistics
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.relay import Relay
from tests.support.kafka.cluster import Cluster
from tests.support.kafka.dist import NEWEST
from tests.support.kafka.warmup import kafka_distribution
from tests.support.stores.servers import ACCESS_KEY, SECRET_KEY, Minio

MIB = 2**20
LATENCIES = (0.0, 0.05)
"""Added to every store request: none, and about what a real bucket takes."""


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    peak_mib: float


class Rig:
    """One case's MinIO, clusters and scratch folder. They end with it."""

    def __init__(self, stack, scale, peer):
        self.scale = scale
        self.peer = peer
        """The path of the program that `benchmarks.peer` runs, or None."""
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="logkeel-benchmark-")))
        self.minio = stack.enter_context(Minio(self.folder / "minio"))
        self.dist = kafka_distribution(NEWEST)
        self._stack = stack

    def scaled(self, amount):
        return max(1, round(amount * self.scale))

    def new_folder(self):
        return Path(tempfile.mkdtemp(dir=self.folder))

    def cluster(self, **shape):
        return self._stack.enter_context(Cluster(self.dist, self.new_folder(), **shape))

    def full_speed_broker(self):
        """With Kafka's own threads, heap and compiler. Those of a test server are made for a quick start."""
        properties = {"num.network.threads": 3, "num.io.threads": 8, "log.segment.delete.delay.ms": 0}
        properties["log.initial.task.delay.ms"] = 0  # or nothing is deleted in the first 30 s
        flags = ["-XX:TieredStopAtLevel=4", "-XX:-UseSerialGC", "-XX:+UseG1GC", "-Xms1g", "-Xmn256m"]
        cluster = Cluster(self.dist, self.new_folder(), combined=1, properties=properties)
        cluster.node(1).heap, cluster.node(1).jvm_flags = "1g", flags
        return self._stack.enter_context(cluster)

    @contextmanager
    def store(self, latency=0.0):
        """The `store:` section of a new bucket, and the relay that it is reached through."""
        with Relay(self.minio.endpoint, latency) as relay:
            yield self.minio.store_config() | {"endpoint": relay.endpoint}, relay


@contextmanager
def rigged(scale, peer=None):
    with ExitStack() as stack:
        yield Rig(stack, scale, peer)


def require(*programs):
    if missing := [program for program in programs if not shutil.which(program)]:
        raise SystemExit(f"install {', '.join(missing)}: the baselines need them")


def rclone_env(store):
    """Names the store's server `bucket:`."""
    settings = {"type": "s3", "provider": "Minio", "endpoint": store["endpoint"], "no_check_bucket": "true"}
    settings |= {"access_key_id": ACCESS_KEY, "secret_access_key": SECRET_KEY}
    env = {f"RCLONE_CONFIG_BUCKET_{key.upper()}": value for key, value in settings.items()}
    return {"PATH": os.environ["PATH"], "RCLONE_CONFIG": os.devnull, "RCLONE_QUIET": "true", **env}


def measure(command, env=None):
    """A string is run by bash. Memory is sampled, since the kernel's figure would include this process's."""
    if isinstance(command, str):
        command = ["bash", "-o", "pipefail", "-c", command]
    os.sync()  # or the last command's writes would slow this one
    began, peak = time.monotonic(), 0
    process = subprocess.Popen(list(map(str, command)), env=env, stdout=subprocess.DEVNULL)
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        peak = max(peak, peak_memory(process.pid))
        time.sleep(0.005)
    process.returncode = os.waitstatus_to_exitcode(ended[1])
    if process.returncode:
        raise SystemExit(f"{command} failed")
    return Cost(time.monotonic() - began, ended[2].ru_utime + ended[2].ru_stime, peak)


def peak_memory(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return next((int(line.split()[1]) / 1024 for line in status.splitlines() if "VmHWM" in line), 0)


def cpu_seconds(pid):
    return sum(psutil.Process(pid).cpu_times()[:2])


def percentile(values, rank):
    return statistics.quantiles(values, n=100, method="inclusive")[rank - 1]


def with_latency(label, latency):
    return f"{label}, +{latency * 1000:.0f} ms" if latency else label


def report(label, figure, target=None, met=None):
    verdict = "" if target is None else f"  [{'met' if met else 'MISSED'}: {target}]"
    print(f"  {label}: {figure}{verdict}", flush=True)
