"""What a K80 under driver 470 needs of the built program, read from the program's own bytes."""

import platform
import re
import struct

import pytest
from support.binary import DIEMUX, REPO
from support.debian import run, unpacked

EM_CUDA = 190


@pytest.fixture(scope="module")
def program():
    return DIEMUX.read_bytes()


@pytest.fixture(scope="module")
def ptx_modules(program):
    return [text.decode() for text in re.findall(rb"\n(\.version \d[^\0]*)\0", program)]


def machine_code(program):
    """Yields each embedded cubin's architecture, and the kernels that it has code for."""
    for found in re.finditer(rb"\x7fELF\x02", program):
        image = memoryview(program)[found.start() :]
        machine, table, flags, size, count, names = struct.unpack_from("<18xH20xQI6xHHH", image)
        if machine != EM_CUDA:
            continue
        sections = [struct.unpack_from("<I20xQQ", image, table + i * size) for i in range(count)]
        _, names_at, names_bytes = sections[names]
        text = bytes(image[names_at : names_at + names_bytes]).decode()
        titles = [text[name:].partition("\0")[0] for name, _, length in sections if length > 0]
        yield flags & 0xFF, {title[6:] for title in titles if title.startswith(".text.")}


def test_ptx_is_for_kepler_and_old_enough_for_driver_470(ptx_modules):
    assert ptx_modules
    for ptx in ptx_modules:
        major, minor, target = re.match(r"\.version (\d+)\.(\d+)\n\.target (\w+)", ptx).groups()
        assert (int(major), int(minor)) <= (7, 4)
        assert target == "sm_37"


def test_every_kernel_has_sm_37_machine_code(program, ptx_modules):
    entries = [set(re.findall(r"\.entry (\w+)", ptx)) for ptx in ptx_modules]
    assert list(machine_code(program)) == [(37, names) for names in entries]

    shipped = set().union(*entries)
    sources = "".join(path.read_text() for path in REPO.glob("kernels/cuda/device/*.cu"))
    stems = re.findall(r"^KERNEL\((?:DIEMUX_JOIN\()?(\w+)", sources, re.MULTILINE)
    assert stems
    assert [stem for stem in stems if not any(name.startswith(stem) for name in shipped)] == []


def test_driver_470_exports_every_call(program):
    if platform.freedesktop_os_release().get("VERSION_CODENAME") != "bookworm":
        pytest.skip("only Debian 12 packages driver 470's library")
    package = "libnvidia-tesla-470-cuda1"
    root = unpacked("libcuda-470", lambda: [package], ["./usr/lib/*"], non_free=True)
    library = next(root.glob("**/libcuda.so.470.*"))
    exported = set(run("nm", "-D", "--defined-only", "--format=just-symbols", library).split())

    called = {name.decode() for name in re.findall(rb"(?<=\0)cu[A-Z]\w+(?=\0)", program)}
    assert {"cuInit", "cuGraphLaunch", "cuCtxCreate_v2"} <= called
    assert called - exported == set()
