"""Real MinIO and fake-gcs-server on loopback, fetched into the cache on first use."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import urllib.parse
import urllib.request
import uuid

from logkeel.base.tls import client_context
from tests.support.machine import ROOT, cache_entry, free_port, unavailable, wait_until
from tests.support.process import TetheredProcess

# The same as tests/__init__.py puts in the environment, so that AWS's usual chain finds them.
ACCESS_KEY = "logkeel-test"
SECRET_KEY = "logkeel-test-secret"
MINIO_VERSION = "2025.01.20.14.49.07"
FAKE_GCS_VERSION = "v1.56.1"
ALLOW_EVERYTHING = {
    "Version": "2012-10-17",
    "Statement": [{"Effect": "Allow", "Action": "s3:*", "Resource": "arn:aws:s3:::*"}],
}


def bucket_of(section):
    return section["url"].split("/")[2]


def documented_policy(section):
    """The IAM policy of docs/reference/stores.md, for the bucket of a `store:` section."""
    [block] = re.findall(r"```json\n(.*?)```", (ROOT / "docs/reference/stores.md").read_text(), re.S)
    return json.loads(block.replace("my-bucket", bucket_of(section)))


def fetch(what, program, command, how, env=None):
    if program.exists():
        return program
    if not shutil.which(command[0]):
        unavailable(what, how)
    done = subprocess.run(command, env=os.environ | (env or {}), capture_output=True, text=True, check=False)
    if done.returncode or not program.exists():
        unavailable(what, f"{command[0]} failed: {done.stderr[-500:]}")
    return program


def conda_program(what, entry, package, name):
    with cache_entry(entry) as folder:
        program = folder / "bin" / name
        if not program.exists():
            shutil.rmtree(folder, ignore_errors=True)
        command = ["micromamba", "create", "-y", "-q", "-p", str(folder), "--override-channels"]
        how = "install micromamba, which fetches it from conda-forge"
        return fetch(what, program, [*command, "-c", "conda-forge", package], how)


def minio_program():
    return conda_program("MinIO", "minio", f"minio-server={MINIO_VERSION}", "minio")


def fake_gcs_program():
    with cache_entry(f"fake-gcs-server-{FAKE_GCS_VERSION}") as folder:
        # Without optimisation and gRPC it builds in less than half the time.
        command = ["go", "install", "-tags=disable_grpc_modules,grpcnotrace", "-ldflags=-s -w"]
        command += [
            "-gcflags=all=-N -l -dwarf=false",
            f"github.com/fsouza/fake-gcs-server@{FAKE_GCS_VERSION}",
        ]
        how = "install Go, which builds it"
        return fetch(
            "fake-gcs-server", folder / "fake-gcs-server", command, how, {"GOBIN": str(folder), "GOGC": "400"}
        )


class Server:
    """Use it in a `with`. `stop()` and `start()` keep the port. With an `authority` it serves HTTPS."""

    def __init__(self, folder, authority):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.ca_file = authority and authority.ca_file
        self._identity = authority and authority.issue("store")
        self.port = free_port()
        self.endpoint = f"{'https' if authority else 'http'}://127.0.0.1:{self.port}"
        self._process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        if self._process:
            self._process.close()
            self._process = None

    def _launch(self, command, env, health):
        log = self.folder / "server.log"
        with log.open("ab") as output:
            self._process = TetheredProcess(
                command, env={"HOME": str(self.folder)} | env, stdout=output, stderr=subprocess.STDOUT
            )

        def ready():
            assert self._process.poll() is None, log.read_text()
            with contextlib.suppress(OSError):
                return self._http(health) is not None

        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.stop)
            wait_until(ready, f"{command[0]} to start")
            on_failure.pop_all()

    def _http(self, path, data=None, headers=None):
        handlers = [urllib.request.ProxyHandler({})]
        if self.ca_file:
            context = client_context(ca_file=self.ca_file)
            handlers.append(urllib.request.HTTPSHandler(context=context))
        request = urllib.request.Request(self.endpoint + path, data, headers or {})
        with urllib.request.build_opener(*handlers).open(request, timeout=60) as reply:
            return reply.read()


class S3Server(Server):
    def __init__(self, folder, authority=None, region="us-east-1"):
        super().__init__(folder, authority)
        self.region = region
        self.s3 = self.client("s3")
        """A blocking botocore client with all rights, to look behind logkeel's back."""

    def client(self, service):
        import botocore.session

        return botocore.session.Session().create_client(
            service,
            endpoint_url=self.endpoint,
            region_name=self.region,
            aws_access_key_id=ACCESS_KEY,
            aws_secret_access_key=SECRET_KEY,
            verify=str(self.ca_file) if self.ca_file else None,
        )

    def new_bucket(self, **arguments):
        name = f"b-{uuid.uuid4().hex[:12]}"
        self.s3.create_bucket(Bucket=name, **arguments)
        return name

    def store_config(self, prefix="prod"):
        """The `store:` section for a new bucket."""
        return {
            "url": f"s3://{self.new_bucket()}/{prefix}",
            "endpoint": self.endpoint,
            "access_key_id": ACCESS_KEY,
            "secret_access_key": SECRET_KEY,
        } | ({"ca_file": str(self.ca_file)} if self.ca_file else {})

    def plant(self, bucket, name, data=b""):
        self.s3.put_object(Bucket=bucket, Key=name, Body=data)


class Minio(S3Server):
    def __init__(self, folder, *, authority=None, env=None):
        self._env = env or {}
        super().__init__(folder, authority, self._env.get("MINIO_SITE_REGION", "us-east-1"))

    def start(self):
        certs = self.folder / "certs"
        certs.mkdir(exist_ok=True)
        if self.ca_file:
            shutil.copy(self._identity.cert_file, certs / "public.crt")
            shutil.copy(self._identity.key_file, certs / "private.key")
        env = {
            "MINIO_ROOT_USER": ACCESS_KEY,
            "MINIO_ROOT_PASSWORD": SECRET_KEY,
            "MINIO_UPDATE": "off",
            "MINIO_CALLHOME_ENABLE": "off",
            "MINIO_BROWSER": "off",
            "MINIO_CI_CD": "on",  # allows the root disk, and keeps its buffers small
        }
        command = [minio_program(), "server", "--quiet", "--address", f"127.0.0.1:{self.port}"]
        command += ["--certs-dir", certs, self.folder / "data"]
        self._launch(command, env | self._env, "/minio/health/cluster")

    def temporary_keys(self, policy):
        """Settings for keys that may do only what the IAM `policy` allows."""
        reply = self.client("sts").assume_role(
            RoleArn="arn:minio:iam:::role/test", RoleSessionName="test", Policy=json.dumps(policy)
        )["Credentials"]
        return {
            "access_key_id": reply["AccessKeyId"],
            "secret_access_key": reply["SecretAccessKey"],
            "session_token": reply["SessionToken"],
        }


class FakeGcs(Server):
    """It keeps objects in memory, so `stop()` loses them."""

    def __init__(self, folder, *, authority=None):
        super().__init__(folder, authority)

    def start(self):
        command = [fake_gcs_program(), "-backend", "memory", "-host", "127.0.0.1", "-port", str(self.port)]
        command += ["-log-level", "error", "-external-url", self.endpoint]
        if self.ca_file:
            command += ["-cert-location", self._identity.cert_file]
            command += ["-private-key-location", self._identity.key_file]
        command += ["-scheme", "https" if self.ca_file else "http"]
        self._launch(command, {}, "/storage/v1/b")

    def new_bucket(self):
        name = f"b-{uuid.uuid4().hex[:12]}"
        self._http("/storage/v1/b", json.dumps({"name": name}).encode(), {"Content-Type": "application/json"})
        return name

    def store_config(self, prefix="prod"):
        """The `store:` section for a new bucket."""
        return {"url": f"gs://{self.new_bucket()}/{prefix}", "endpoint": self.endpoint}

    def plant(self, bucket, name, data=b""):
        query = urllib.parse.urlencode({"uploadType": "media", "name": name})
        self._http(f"/upload/storage/v1/b/{bucket}/o?{query}", data, {"Content-Type": "text/plain"})
