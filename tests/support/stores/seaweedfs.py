"""SeaweedFS on loopback: an S3 server that shares no code with MinIO."""

import contextlib
import json

from tests.support.machine import free_port, wait_until
from tests.support.stores.servers import ACCESS_KEY, SECRET_KEY, S3Server, conda_program

SEAWEEDFS_VERSION = "4.18"
_USER = "logkeel-user"


class SeaweedFs(S3Server):
    def start(self):
        from botocore.exceptions import ClientError

        users = [
            {"name": key, "credentials": [{"accessKey": key, "secretKey": SECRET_KEY}], "actions": actions}
            for key, actions in ((ACCESS_KEY, ["Admin"]), (_USER, ["Read", "Write", "List"]))
        ]
        identities = self.folder / "identities.json"
        identities.write_text(json.dumps({"identities": users}))
        program = conda_program(
            "SeaweedFS", f"seaweedfs-{SEAWEEDFS_VERSION}", f"seaweedfs={SEAWEEDFS_VERSION}", "weed"
        )
        command = [program, "-logtostderr", "server", f"-dir={self.folder}", "-master.telemetry=false"]
        command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3", f"-s3.config={identities}"]
        command += [f"-s3.port={self.port}", f"-s3.port.grpc={free_port()}", "-s3.port.iceberg=0"]
        for part in ("master", "volume", "filer"):
            command += [f"-{part}.port={free_port()}", f"-{part}.port.grpc={free_port()}"]
        # Each bucket takes volumes of its own.
        command += ["-volume.max=1000", "-master.volumeSizeLimitMB=64", "-volume.minFreeSpace=100MiB"]
        self._launch(command, {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}, "/healthz")

        def writable():
            with contextlib.suppress(ClientError):
                self.plant(self.new_bucket(), "probe", b"x")
                return True

        wait_until(writable, "SeaweedFS to take writes")

    def store_config(self, prefix="prod"):
        """Not as an administrator, whose write to a missing bucket would create it."""
        return super().store_config(prefix) | {"access_key_id": _USER}
