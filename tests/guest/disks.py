"""What the guest boots from: Debian 12 with a kubelet, and a second disk with logkeel's image.

All of it is made on this machine, without a container runtime or a registry, and kept in the cache.
"""

import contextlib
import hashlib
import io
import json
import shutil
import ssl
import tarfile
import tempfile
from pathlib import Path

from logkeel import __version__
from tests.support.deploy.tools import program, run
from tests.support.machine import ROOT, cache_entry

IMAGE = f"logkeel:{__version__}"
PLACEHOLDER = "placeholder"
FILES = Path(__file__).parent / "files"
_PACKAGES = (
    "systemd-sysv udev dbus linux-image-cloud-amd64 iproute2 procps socat curl python3 containerd runc"
)
_NO_MANUALS = [
    f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "info", "lintian", "locale", "man")
]


def system_disk():
    """A folder with root.img, and the kernel and initrd that go with it."""
    with _made_from("guest-system", [FILES], _PACKAGES) as (folder, work):
        if work:
            root = work / "root"
            # An initrd with every driver takes a minute to unpack under emulation.
            small = f"--essential-hook=sync-in {FILES / 'etc/initramfs-tools'} /etc/initramfs-tools"
            place = '--essential-hook=mkdir -p "$1/etc/initramfs-tools"'
            _debian(root, f"--include={_PACKAGES}", place, small)
            shutil.copytree(FILES, root, dirs_exist_ok=True)
            shutil.copy(program("kubelet"), root / "usr/local/bin")
            run(program("systemctl"), f"--root={root}", "disable", "containerd.service")
            for name in ("vmlinuz", "initrd.img"):
                shutil.copy(next(root.glob(f"boot/{name}-*")), folder / name)
            run(program("mkfs.ext4"), "-q", "-d", root, folder / "root.img", "4G")
    return folder


def image():
    """A folder with the image as built (logkeel.tar), unpacked (image/), and for containerd (*-stub.tar).

    Under emulation containerd needs many minutes to unpack the real one. A stub has its configuration, and a
    layer with only PLACEHOLDER. The guest mounts the unpacked files over that layer.
    """
    sources = ["Dockerfile", "pyproject.toml", "constraints.txt", "src", "deploy/image"]
    with _made_from("guest-image", [ROOT / name for name in sources]) as (folder, work):
        if work:
            storage = ["--root", work / "storage", "--runroot", work / "run", "--storage-driver", "vfs"]

            def buildah(*arguments):
                return run(program("buildah"), *storage, *arguments).stdout.strip()

            base = buildah("from", "scratch")
            buildah("add", base, _slim_debian(), "/")
            buildah("commit", "--quiet", "--rm", base, "localhost/debian")
            # pip trusts what this machine trusts, which a mirror may need. Neither file stays in the image.
            (work / "pip.conf").write_text("[global]\ncert = /run/authorities.pem\n")
            buildah(
                *("build", "--isolation=chroot", "--pull-never", "--build-arg=BASE_IMAGE=localhost/debian"),
                f"--volume={work / 'pip.conf'}:/etc/pip.conf:ro",
                f"--volume={ssl.get_default_verify_paths().cafile}:/run/authorities.pem:ro",
                *("--tag", IMAGE, ROOT),
            )
            buildah("push", "--quiet", IMAGE, f"docker-archive:{folder / 'logkeel.tar'}:{IMAGE}")
            container = buildah("from", "--pull-never", IMAGE)
            run("cp", "--archive", buildah("mount", container), folder / "image")
            config = json.loads(buildah("inspect", "--type=image", IMAGE))["OCIv1"]["config"]
            _write_stub(folder / "logkeel-stub.tar", IMAGE, config)
            _write_stub(folder / "pause-stub.tar", "pause:1", {"Entrypoint": ["/bin/sleep", "infinity"]})
    return folder


def opt_disk(path):
    """The guest's /opt: the unpacked image and its stubs, and this repository's deploy/."""
    with tempfile.TemporaryDirectory() as work:
        opt = Path(work) / "opt"
        shutil.copytree(ROOT / "deploy", opt / "repository" / "deploy")
        run("cp", "--archive", image() / "image", *image().glob("*-stub.tar"), opt)
        (opt / "logkeel").symlink_to("image/opt/logkeel")
        run(program("mkfs.ext4"), "-q", "-d", opt, path, "1G")
    return path


def _write_stub(path, name, config):
    layer = _tar({PLACEHOLDER: b""})
    layers = {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]}
    described = {"architecture": "amd64", "os": "linux", "config": config, "rootfs": layers}
    manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]
    files = {"config.json": json.dumps(described).encode(), "manifest.json": json.dumps(manifest).encode()}
    path.write_bytes(_tar(files | {"layer.tar": layer}))


def _tar(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def _slim_debian():
    """Stands in for debian:bookworm-slim, which is also Debian's minimal system without manuals."""
    with _made_from("guest-slim-debian", []) as (folder, work):
        if work:
            # As there, the package that merges /usr is left out, and Perl's library with it.
            _debian(folder / "root.tar", "--hook-dir=/usr/share/mmdebstrap/hooks/merged-usr")
    return folder / "root.tar"


def _debian(target, *options):
    run(
        program("mmdebstrap"),
        "--variant=minbase",
        "--skip=chroot/mount",
        *_NO_MANUALS,
        *options,
        "bookworm",
        target,
    )


@contextlib.contextmanager
def _made_from(name, sources, more=""):
    """A folder of the cache, and a folder to work in. That is None if the sources have not changed."""
    files = sorted(file for path in sources for file in [path, *path.rglob("*")] if file.is_file())
    contents = [file.read_bytes() for file in files if file.suffix != ".pyc"]
    digest = hashlib.sha256(b"\0".join([*contents, more.encode()])).hexdigest()
    with cache_entry(name) as folder:
        stamp = folder / "made-from"
        if stamp.exists() and stamp.read_text() == digest:
            yield folder, None
            return
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        with tempfile.TemporaryDirectory() as work:
            Path(work).chmod(0o755)  # apt downloads as a user of its own
            yield folder, Path(work)
        stamp.write_text(digest)
