"""Fetches the distribution's kernel with apt and builds modules for it. Installs nothing."""

import os
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

DEFAULT_TOOLS = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "diemux-tools"
CACHE = Path(os.environ.get("DIEMUX_TOOLS", DEFAULT_TOOLS)) / "guest"

# Debian's name, then Ubuntu's, after "linux-image-" or "linux-headers-".
SERIES = {"stock": ("amd64", "generic"), "newer": ("6.12-amd64", "generic-hwe-24.04")}


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, f"{command}:\n{result.stdout[-4000:]}{result.stderr[-4000:]}"
    return result.stdout + result.stderr


@cache
def apt_options(non_free=False):
    """Gives apt fresh package lists of its own, so that it needs no root and changes nothing."""
    state = CACHE / ("apt-non-free" if non_free else "apt")
    (state / "lists/partial").mkdir(parents=True, exist_ok=True)
    options = [f"-oDir::State::lists={state}/lists", f"-oDir::Cache={state}"]
    if non_free:
        targets = run("apt-get", "indextargets", *apt_options(), "--format",
                      "deb $(REPO_URI) $(RELEASE) non-free", "Origin: Debian")  # fmt: skip
        (state / "sources.list").write_text("\n".join(sorted(set(targets.splitlines()))) + "\n")
        options += [f"-oDir::Etc::SourceList={state}/sources.list", "-oDir::Etc::SourceParts=-"]
    # An unrelated source may be unreachable; what matters shows when a package is fetched.
    subprocess.run(["apt-get", "update", "-qq", *options], capture_output=True)
    return options


def depends(package):
    command = ["apt-cache", "depends", *apt_options(), package]
    listing = subprocess.run(command, capture_output=True, text=True).stdout
    return re.findall(r"^ *Depends: (linux-\S+)", listing, re.MULTILINE)


def unpacked(name, list_packages, paths, non_free=False):
    """A cached folder with those files of some packages that match `paths`."""
    folder = CACHE / name
    if folder.exists():
        return folder
    options = apt_options(non_free)
    with tempfile.TemporaryDirectory(dir=CACHE) as temporary:
        root = Path(temporary) / "root"
        root.mkdir()
        run("apt-get", "download", "-qq", *options, *list_packages(), cwd=temporary)
        for package in Path(temporary).glob("*.deb"):
            with subprocess.Popen(
                ["dpkg-deb", "--fsys-tarfile", package], stdout=subprocess.PIPE
            ) as tar:
                # tar complains of each pattern that this package has no file for.
                extract = ["tar", "-x", "-C", root, "--wildcards", *paths]
                subprocess.run(extract, stdin=tar.stdout, capture_output=True)
            assert tar.returncode == 0, f"cannot unpack {package.name}"
        root.rename(folder)
    return folder


def kernel_packages(kind, series):
    """What the series' metapackage stands for today; empty if there is no such series."""
    for suffix in SERIES[series]:
        pending = [p for p in depends(f"linux-{kind}-{suffix}") if p.startswith(f"linux-{kind}-")]
        if pending:
            wanted = ("linux-headers-", "linux-kbuild-", "linux-hwe-")
            return pending + [p for p in depends(pending[0]) if p.startswith(wanted)]
    return []


@dataclass
class Headers:
    folder: Path

    @property
    def release(self):
        return self.folder.name.removeprefix("linux-headers-")

    def build(self, source, destination):
        """Builds the modules of a kbuild folder, in a copy of it. A warning is an error."""
        shutil.copytree(source, destination)
        settings = ["KCFLAGS=-Werror", "CONFIG_DEBUG_INFO_BTF_MODULES="]  # BTF would need pahole.
        run("make", "-C", self.folder, f"M={destination}", *settings, "modules")
        return sorted(destination.glob("*.ko"))


def headers(series):
    root = unpacked(f"headers-{series}", lambda: kernel_packages("headers", series), ["./usr/*"])
    folder = next(root.glob("usr/src/*/Module.symvers")).parent
    # Debian's Makefile names the common headers by their installed path.
    makefile = folder / "Makefile"
    text = makefile.read_text()
    if (moved := re.sub(r"(?<=[ =])/usr/src/", f"{root}/usr/src/", text)) != text:
        makefile.write_text(moved)
    return Headers(folder)


def image_folder(release):
    """The kernel that matches some headers, with the one module that nvidia needs."""
    return unpacked(
        f"image-{release}", lambda: [f"linux-image-{release}"], ["./boot/*", "*/drm.ko*"]
    )


def busybox():
    return next(unpacked("busybox", lambda: ["busybox-static"], ["*bin/busybox"]).rglob("busybox"))
