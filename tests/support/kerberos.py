"""MIT's KDC on loopback, and the extra `kerberos`, which is compiled into the cache on first use."""

import os
import shutil
import socket
import subprocess
import sys
import tomllib

from tests.support.machine import ROOT, cache_entry, free_port, unavailable, wait_until
from tests.support.process import TetheredProcess

REALM = "LOGKEEL.TEST"
# Clients try UDP too. On 127.0.0.1 that port is `free_port`'s marker, which would swallow their requests.
_HOST = "127.0.0.2"
_CLIENT = """\
[libdefaults]
    default_realm = {realm}
    dns_lookup_kdc = false
    dns_lookup_realm = false
    dns_uri_lookup = false
    dns_canonicalize_hostname = false
    qualify_shortname = "{domain}"
    udp_preference_limit = 1
    default_ccache_name = FILE:{folder}/default.ccache
    default_client_keytab_name = FILE:{folder}/default.keytab
[realms]
    {realm} = {{
        kdc = {address}
    }}
"""
_SERVER = """\
[kdcdefaults]
    kdc_listen = {address}
    kdc_tcp_listen = {address}
[realms]
    {realm} = {{
        database_name = {folder}/database
        key_stash_file = {folder}/stash
    }}
[logging]
    default = FILE:{folder}/kdc.log
"""


def gssapi_folder():
    """For `sys.path`. PyPI has no wheel for Linux, so `.venv` does without: it must need no compiler."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    _program("krb5-config")
    with cache_entry(f"gssapi-{sys.implementation.cache_tag}") as folder:
        if not (folder / "gssapi").is_dir():
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "--target", folder]
            pip += ["--constraint", ROOT / "constraints.txt", *project["optional-dependencies"]["kerberos"]]
            done = subprocess.run(pip, env=os.environ | {"CFLAGS": "-O0 -g0"}, capture_output=True, text=True)
            if done.returncode:
                unavailable("gssapi", f"pip could not build it: {done.stderr[-1000:]}")
        return str(folder.resolve())


class Kdc:
    """`config` is the krb5.conf of its clients."""

    def __init__(self, folder):
        self.folder = folder
        self._port = free_port()
        self.config = self.client_config("krb5.conf")
        (folder / "kdc.conf").write_text(_SERVER.format(**self._blanks()))
        self._env = os.environ | {"KRB5_CONFIG": str(self.config), "KRB5_KDC_PROFILE": f"{folder}/kdc.conf"}
        self._run("kdb5_util", "create", "-s", "-P", "master")

    def __enter__(self):
        self._process = TetheredProcess([_program("krb5kdc"), "-n"], env=self._env)

        def listens():
            assert self._process.poll() is None, (self.folder / "kdc.log").read_text()
            with socket.socket() as probe:
                return probe.connect_ex((_HOST, self._port)) == 0

        wait_until(listens, "the KDC to listen")
        return self

    def __exit__(self, *_):
        self._process.close()

    def client_config(self, name, *, domain="", reachable=True):
        """With `domain`, the library appends that to a short host name, as DNS would."""
        blanks = self._blanks() | ({} if reachable else {"address": f"{_HOST}:{free_port()}"})
        (self.folder / name).write_text(_CLIENT.format(domain=domain, **blanks))
        return self.folder / name

    def add(self, principal, ticket_life="1 hour"):
        """Returns its keytab."""
        self._run("kadmin.local", "addprinc", "-randkey", "-maxlife", ticket_life, principal)
        return self.new_key(principal)

    def new_key(self, principal):
        """Changes the principal's key, and replaces its keytab with one that lacks the old key."""
        staged = self.folder / "staged.keytab"
        self._run("kadmin.local", "ktadd", "-k", staged, principal)
        path = self.folder / f"{principal.replace('/', '_')}.keytab"
        if path.exists():  # Java reads it again only if its time has changed
            later = path.stat().st_mtime + 2
            os.utime(staged, (later, later))
        return staged.rename(path)

    def kinit(self, principal, keytab, cache):
        self._run("kinit", "-k", "-t", keytab, "-c", cache, principal)

    def logins_of(self, principal):
        """How often it was given a ticket-granting ticket."""
        lines = (self.folder / "kdc.log").read_text().splitlines()
        return sum("ISSUE" in line and f" {principal}@{REALM} for krbtgt/" in line for line in lines)

    def _blanks(self):
        return {"realm": REALM, "folder": self.folder, "address": f"{_HOST}:{self._port}"}

    def _run(self, program, *arguments):
        done = subprocess.run([_program(program), *arguments], env=self._env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


def _program(name):
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin") or unavailable(
        name, "install MIT Kerberos (Debian: apt install krb5-kdc krb5-admin-server libkrb5-dev)"
    )
