"""Real image builds, without a daemon or an image registry."""

import json
import shutil
import ssl
import subprocess
import tempfile
from pathlib import Path

BASE = "localhost/knowngood-test-base"
_BASE_STEPS = """\
FROM scratch
ADD root.tar /
COPY certificates.pem /etc/ssl/certs/ca-certificates.crt
ENV PATH=/opt/venv/bin:/usr/bin:/bin VIRTUAL_ENV=/opt/venv
ENV SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt PIP_CERT=/etc/ssl/certs/ca-certificates.crt
RUN python3 -m venv /opt/venv && pip install --no-cache-dir uv && chown -R 1000 /opt/venv
"""


def buildah(*words, check=True):
    ended = subprocess.run(
        ["buildah", *map(str, words)], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    assert not (check and ended.returncode), ended.stdout
    return ended


def build(context, tag, *flags, check=True):
    fixed = "--isolation", "chroot", "--pull-never", "--layers"
    return buildah("build", *fixed, "--tag", tag, *flags, context, check=check)


def make_base():
    """Debian's Python in a virtual environment of user 1000, with pip and uv. It is kept."""
    if buildah("images", BASE, check=False).returncode == 0:
        return
    with tempfile.TemporaryDirectory() as folder:
        packages = "--include=python3-venv,ca-certificates,git"
        make = ["mmdebstrap", "--variant=minbase", packages, "bookworm", f"{folder}/root.tar"]
        subprocess.run(make, check=True)
        shutil.copy(ssl.get_default_verify_paths().cafile, f"{folder}/certificates.pem")
        Path(folder, "Dockerfile").write_text(_BASE_STEPS)
        build(folder, BASE)


def layers(tag):
    """The digest of each layer, by the instruction that made it."""
    image = json.loads(buildah("inspect", "--type", "image", tag).stdout)["OCIv1"]
    steps = [step["created_by"] for step in image["history"] if not step.get("empty_layer")]
    return dict(zip(steps, image["rootfs"]["diff_ids"], strict=True))


def run(tag, *command, flags=(), under=(), check=True):
    """`under` is a command to start buildah with."""
    container = buildah("from", "--pull-never", tag).stdout.split()[-1]
    try:
        words = [*under, "buildah", "run", "--isolation", "chroot", *flags, container, "--"]
        ended = subprocess.run([*words, *command], capture_output=True, text=True)
        assert not (check and ended.returncode), ended.stdout + ended.stderr
        return ended
    finally:
        buildah("rm", container)
