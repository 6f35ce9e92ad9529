"""Builds NVIDIA's driver 470 from Debian's non-free package, once."""

import os
import re
import shutil

from support.debian import CACHE, run, unpacked

MODULES = ["nvidia", "nvidia-uvm"]


def build_driver(headers):
    """Returns the paths of nvidia.ko and nvidia-uvm.ko. Takes about three CPU-minutes."""
    folder = CACHE / f"nvidia-470-{headers.release}"
    modules = [folder / f"{name}.ko" for name in MODULES]
    if all(module.exists() for module in modules):
        return modules

    package = "nvidia-tesla-470-kernel-dkms"
    root = unpacked("nvidia-470", lambda: [package], ["./usr/src/*"], non_free=True)
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(next(root.glob("usr/src/*")), folder, symlinks=True)
    for patch in re.search(r"PATCH=\((.*)\)", (folder / "dkms.conf").read_text())[1].split():
        run("patch", "-p1", "-i", f"patches/{patch}", cwd=folder)
    common = next(headers.folder.parent.glob("*-common"))
    run(
        *("make", f"-j{os.environ.get('DIEMUX_JOBS', os.cpu_count())}", "modules"),
        *(f"SYSSRC={common}", f"SYSOUT={headers.folder}", f"NV_KERNEL_MODULES={' '.join(MODULES)}"),
        cwd=folder,
    )
    run("strip", "--strip-debug", *modules)
    return modules


def cuda_libraries():
    """The driver's libcuda and the parts of libc that only it needs, by their path in a guest."""
    package = "libnvidia-tesla-470-cuda1"
    root = unpacked("libcuda-470", lambda: [package], ["./usr/lib/*"], non_free=True)
    library = next(root.glob("**/libcuda.so.470.*"))
    needed = re.findall(r"(/\S+) \(0x", run("ldd", library))
    return {"/lib/x86_64-linux-gnu/libcuda.so.1": library} | {path: path for path in needed}
