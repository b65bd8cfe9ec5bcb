#!/bin/sh
# Builds the image with buildah, and runs logkeel in it as users that own nothing there.
#
#   scripts/check_image.sh [options for `buildah build`, such as --build-arg BASE_IMAGE=NAME]
#
# Where no container runtime works, set BUILDAH_ISOLATION=chroot and STORAGE_DRIVER=vfs.
set -eu
cd "$(dirname "$0")/.."

image=logkeel-check-$$
container=
clean_up() {
    [ -z "$container" ] || buildah rm "$container" >/dev/null
    buildah rmi "$image" >/dev/null 2>&1 || true
}
trap clean_up EXIT

fail() {
    echo "FAILED: $1" >&2
    exit 1
}

buildah build --tag "$image" "$@" .
container=$(buildah from --pull-never "$image")
inside() { buildah run "$container" -- "$@"; }

echo "== The image's own user"
[ "$(inside id -u)" -ne 0 ] || fail "the image runs as root"
inside logkeel --version

echo "== Nothing is writable but temporary folders"
writable=$(inside sh -c 'find / -xdev -writable \( -type f -o -type d \) 2>/dev/null; true' |
    grep -Ev '^/(tmp|var/tmp|run/lock|dev|proc|sys)(/|$)' || true)
[ -z "$writable" ] || fail "the user can write to $writable"

echo "== Every module is loaded from bytecode"
loaded=$(inside python -v -c 'import logkeel.cli.commands.run, logkeel.daemon.http, logkeel.stores.s3.client' 2>&1) ||
    fail "the daemon's modules cannot be imported"
compiled=$(echo "$loaded" | grep '^# code object from .*\.py$' || true)
[ -z "$compiled" ] || fail "these are compiled at each start: $compiled"

echo "== The sidecar outlives a daemon that cannot start"
status=0
inside timeout 8 logkeel-sidecar --config /missing.yaml || status=$?
[ "$status" -eq 124 ] || fail "logkeel-sidecar exited with status $status"

echo "== The demo"
inside logkeel demo

echo "== The demo, as a uid that the image has never heard of"
buildah run --user 1000730000:0 "$container" -- logkeel demo >/dev/null

echo "The image is sound."
