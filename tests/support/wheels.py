"""Build small, valid wheels and shared objects."""

import base64
import functools
import hashlib
import io
import re
import subprocess
import tarfile
import tempfile
import zipfile
from pathlib import Path


def stem(name, version):
    return f"{re.sub(r'[-_.]+', '_', name).lower()}-{version}"


def metadata(name, version, requires=(), requires_python=None, urls=None):
    extras = {e for line in requires for e in re.findall(r"extra\s*==\s*['\"]([^'\"]+)", line)}
    lines = ["Metadata-Version: 2.2", f"Name: {name}", f"Version: {version}"]
    lines += [f"Requires-Python: {requires_python}"] if requires_python else []
    lines += [f"Project-URL: {label}, {url}" for label, url in (urls or {}).items()]
    lines += [f"Provides-Extra: {extra}" for extra in sorted(extras)]
    lines += [f"Requires-Dist: {line}" for line in requires]
    return "\n".join(lines) + "\n"


def build_wheel(
    folder,
    name,
    version,
    files,
    requires=(),
    *,
    tag="py3-none-any",
    requires_python=None,
    scripts=None,
    urls=None,
):
    """Equal arguments give equal bytes. `scripts` maps a command to `module:function`."""
    info = f"{stem(name, version)}.dist-info"
    members = dict(files)
    members[f"{info}/METADATA"] = metadata(name, version, requires, requires_python, urls)
    members[f"{info}/WHEEL"] = (
        "Wheel-Version: 1.0\nGenerator: tests\n"
        f"Root-Is-Purelib: {str(tag.endswith('-any')).lower()}\nTag: {tag}\n"
    )
    if scripts:
        lines = "".join(f"{command} = {target}\n" for command, target in scripts.items())
        members[f"{info}/entry_points.txt"] = f"[console_scripts]\n{lines}"
    members = {p: c.encode() if isinstance(c, str) else c for p, c in members.items()}
    record = [f"{p},sha256={_digest(c)},{len(c)}\n" for p, c in members.items()]
    members[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"]).encode()

    path = Path(folder) / f"{stem(name, version)}-{tag}.whl"
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as wheel:
        for member, content in members.items():
            entry = zipfile.ZipInfo(member, (2020, 1, 1, 0, 0, 0))
            entry.external_attr = 0o100644 << 16
            wheel.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return path


def build_sdist(folder, name, version, files, requires=(), *, requires_python=None):
    """It builds only if `files` holds a pyproject.toml and a backend."""
    path = Path(folder) / f"{stem(name, version)}.tar.gz"
    path.parent.mkdir(parents=True, exist_ok=True)
    members = {"PKG-INFO": metadata(name, version, requires, requires_python), **files}
    with tarfile.open(path, "w:gz") as archive:
        for member, content in members.items():
            data = content.encode() if isinstance(content, str) else content
            entry = tarfile.TarInfo(f"{stem(name, version)}/{member}")
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return path


def shared_object(source, *, cxx=False, soname=None, link=(), versions=None):
    """Compile `source` with gcc.

    Each of `link` is another shared object's bytes, or a flag such as `-Wl,-rpath,$ORIGIN`.
    `versions` is a linker version script.
    """
    return _compile(source, cxx, soname, tuple(link), versions)


@functools.cache
def _compile(source, cxx, soname, link, versions):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        command = ["g++" if cxx else "gcc", "-shared", "-fPIC", "-pipe", "-o", "out.so"]
        command += ["-x", "c++" if cxx else "c", "-", "-x", "none"]
        command += [f"-Wl,-soname,{soname}"] if soname else []
        if versions:
            (folder / "versions").write_text(versions)
            command.append("-Wl,--version-script=versions")
        for number, item in enumerate(link):
            if isinstance(item, bytes):
                (folder / f"lib{number}.so").write_bytes(item)
                command += ["-Wl,--no-as-needed", f"lib{number}.so", "-Wl,--as-needed"]
            else:
                command.append(str(item))
        subprocess.run(command, input=source.encode(), cwd=folder, check=True)
        return (folder / "out.so").read_bytes()


def _digest(content):
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
