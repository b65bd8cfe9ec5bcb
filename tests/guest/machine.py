"""An emulated QEMU guest. Its network reaches the given ports of this machine's loopback and nothing else."""

import base64
import contextlib
import gzip
import io
import shlex
import socket
import subprocess
import tarfile

from tests.guest.disks import opt_disk, system_disk
from tests.support.deploy.tools import program
from tests.support.machine import free_port, wait_until
from tests.support.process import TetheredProcess

PATIENCE = 1200
_BOOT_ID = "cat /proc/sys/kernel/random/boot_id"


class Guest:
    def __init__(self, folder, ports):
        self._folder = folder
        self._ports = ports
        self._shell = free_port()
        self._process = None

    def __enter__(self):
        system, socat = system_disk(), program("socat")
        network = ["user,id=net,restrict=on,ipv6=off", f"hostfwd=tcp:127.0.0.1:{self._shell}-10.0.2.15:7000"]
        network += [
            f"guestfwd=tcp:10.0.2.100:{port}-cmd:{socat} - TCP4:127.0.0.1:{port}" for port in self._ports
        ]
        kernel = ["root=/dev/vda rw console=ttyS0 net.ifnames=0 mitigations=off systemd.wants=shell.service"]
        # On a busy host the kernel would turn to a clock that is slow to emulate.
        kernel += ["tsc=reliable"]
        kernel += [f"systemd.wants=forward@{port}.service" for port in self._ports]
        command = [
            *(program("qemu-system-x86_64"), "-nodefaults", "-display", "none", "-m", "3G", "-smp", "2"),
            # Without AVX, which emulation makes slower than plain instructions.
            *("-accel", "tcg", "-cpu", "Nehalem"),
            *("-kernel", system / "vmlinuz", "-initrd", system / "initrd.img", "-append", " ".join(kernel)),
            *("-drive", f"file={system / 'root.img'},format=raw,if=virtio,snapshot=on"),
            *("-drive", f"file={opt_disk(self._folder / 'opt.img')},format=raw,if=virtio,cache=unsafe"),
            *("-netdev", ",".join(network), "-device", "virtio-net-pci,netdev=net,romfile="),
            *("-device", "virtio-rng-pci", "-serial", f"file:{self._folder / 'console.log'}"),
        ]
        with (self._folder / "qemu.log").open("wb") as log:
            self._process = TetheredProcess(command, stdout=log, stderr=subprocess.STDOUT)
        with contextlib.ExitStack() as on_failure:
            on_failure.push(self)
            self._wait_for_boot()
            on_failure.pop_all()
        return self

    def __exit__(self, *_):
        self._process.close()
        (self._folder / "opt.img").unlink()

    def run(self, script):
        """What a bash script prints, run as root. It must succeed."""
        status, output = self._exchange(script)
        assert status == 0, f"exit {status}: {script[:500]}\n{output}"
        return output

    def attempt(self, script):
        """The same, but None if it fails."""
        status, output = self._exchange(script)
        return output if status == 0 else None

    def wait_for(self, condition, what):
        def met():
            assert self._process.poll() is None, (self._folder / "qemu.log").read_text()
            return condition()

        return wait_until(met, what, PATIENCE, interval=3)

    def write(self, path, text):
        self.run(f"install -D -m 644 <(printf %s {shlex.quote(text)}) {path}")

    def download(self, source, target):
        """Copy what a folder of the guest holds into one here."""
        packed = base64.b64decode(self.run(f"tar -czf - -C {source} . | base64"))
        with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
            archive.extractall(target, filter="data")

    def upload_log(self, source, target):
        """Write a folder's logs over those of the guest's folder, in place, as their server would."""
        for path in sorted([*source.glob("*.log"), source / "quorum-state"]):
            packed = base64.b64encode(gzip.compress(path.read_bytes())).decode()
            self.run(f"base64 -d <<< {packed} | gunzip | dd of={target}/{path.name} conv=notrunc status=none")

    def reboot(self):
        before = self.run(_BOOT_ID)
        with contextlib.suppress(OSError):
            self._exchange("systemctl reboot")
        self._wait_for_boot(before)

    def _wait_for_boot(self, before=None):
        def answers():
            with contextlib.suppress(OSError):
                return self._exchange(_BOOT_ID, timeout=15)[1] != before

        self.wait_for(answers, f"the guest to boot (see {self._folder / 'console.log'})")

    def _exchange(self, script, timeout=PATIENCE):
        with socket.create_connection(("127.0.0.1", self._shell), timeout) as shell:
            shell.sendall(f"(set -e\n{script}\n) </dev/null 2>&1; printf '\\0%d' $?; exit\n".encode())
            output, ended, status = shell.makefile("rb").read().rpartition(b"\0")
        if not ended:
            raise ConnectionError("the guest's shell went away")
        return int(status), output.decode(errors="replace").strip()
