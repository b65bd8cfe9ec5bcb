"""Azurite, Microsoft's emulator of Azure Blob Storage, on loopback and with its telemetry off."""

import base64
import contextlib
import shutil
import urllib.error
import uuid
from datetime import UTC, datetime, timedelta

from logkeel.base.tls import client_context
from tests.support.machine import cache_entry, unavailable
from tests.support.stores.servers import Server, bucket_of, fetch

# The last release that runs on Debian 12's Node.js.
AZURITE_VERSION = "3.35.0"
ACCOUNT = "logkeeltest"
ACCOUNT_KEY = base64.b64encode(b"logkeel-test-secret").decode()


def azurite_script():
    with cache_entry(f"azurite-{AZURITE_VERSION}") as folder:
        # npm writes this file last.
        installed = folder / "node_modules" / ".package-lock.json"
        command = ["npm", "install", "--prefix", str(folder), "--ignore-scripts", "--no-audit", "--no-fund"]
        command += ["--no-update-notifier", "--omit=optional", f"azurite@{AZURITE_VERSION}"]
        fetch("Azurite", installed, command, "install Node.js and npm")
        return folder / "node_modules" / "azurite" / "dist" / "src" / "blob" / "main.js"


class Azurite(Server):
    """It keeps blobs in memory, so `stop()` loses them. With an `authority` it takes Entra's tokens too."""

    def __init__(self, folder, *, authority=None):
        super().__init__(folder, authority)
        self.endpoint += f"/{ACCOUNT}"
        self.connection_string = (
            f"AccountName={ACCOUNT};AccountKey={ACCOUNT_KEY};BlobEndpoint={self.endpoint}"
        )

    def start(self):
        import requests
        from azure.storage.blob import BlobServiceClient

        node = shutil.which("node") or unavailable("Azurite", "install Node.js")
        command = [node, azurite_script(), "--blobHost", "127.0.0.1", "--blobPort", str(self.port)]
        command += ["--disableTelemetry", "--skipApiVersionCheck", "--inMemoryPersistence", "--silent"]
        # It must never close an idle connection just as a test that counts requests uses it.
        command += ["--blobKeepAliveTimeout", "3600"]
        if self.ca_file:
            command += [
                "--oauth",
                "basic",
                "--cert",
                self._identity.cert_file,
                "--key",
                self._identity.key_file,
            ]
        self._launch(command, {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{ACCOUNT_KEY}"}, "?comp=list")
        session = requests.Session()
        session.trust_env = False
        context = client_context(ca_file=self.ca_file)
        session.get_adapter("https://").init_poolmanager(1, 1, ssl_context=context)
        self.blobs = BlobServiceClient.from_connection_string(self.connection_string, session=session)
        """A blocking client with all rights, to look behind logkeel's back."""

    def _http(self, *arguments):
        with contextlib.suppress(urllib.error.HTTPError):  # it refuses strangers, which shows that it is up
            super()._http(*arguments)
        return b""

    def new_bucket(self):
        return self.blobs.create_container(f"b-{uuid.uuid4().hex[:12]}").container_name

    def store_config(self, prefix="prod"):
        """The `store:` section for a new container."""
        section = {"url": f"az://{self.new_bucket()}/{prefix}", "connection_string": self.connection_string}
        return section | ({"ca_file": str(self.ca_file)} if self.ca_file else {})

    def sas_config(self, permissions, days=365):
        """The `store:` section for a new container, with a SAS token."""
        section = {"url": self.store_config()["url"], "endpoint": self.endpoint}
        return section | {"sas_token": self.sas_token(section, permissions, days)}

    def sas_token(self, section, permissions, days=365):
        from azure.storage.blob import generate_container_sas

        expiry = datetime.now(UTC) + timedelta(days=days)
        return generate_container_sas(
            ACCOUNT, bucket_of(section), ACCOUNT_KEY, permission=permissions, expiry=expiry
        )

    def plant(self, bucket, name, data=b"", **options):
        self.blobs.get_blob_client(bucket, name).upload_blob(data, overwrite=True, **options)
