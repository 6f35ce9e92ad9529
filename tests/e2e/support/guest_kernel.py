"""Fetches the distribution's kernel with apt and builds modules for it. Installs nothing."""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from support.debian import ask_apt, run, unpacked

# Debian's name, then Ubuntu's, after "linux-image-" or "linux-headers-".
SERIES = {"stock": ("amd64", "generic"), "newer": ("6.12-amd64", "generic-hwe-24.04")}


def depends(package):
    return re.findall(r"^ *Depends: (linux-\S+)", ask_apt("apt-cache", "depends", package), re.M)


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
