"""The distribution's packages, unpacked and not installed: installing starts services."""

import os
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path

DEFAULT_TOOLS = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "diemux-tools"
CACHE = Path(os.environ.get("DIEMUX_TOOLS", DEFAULT_TOOLS)) / "debian"


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, f"{command}:\n{result.stdout[-4000:]}{result.stderr[-4000:]}"
    return result.stdout + result.stderr


def sources_list(component):
    """This machine's Debian sources, for another component or another root."""
    line = f"deb $(REPO_URI) $(RELEASE) {component}"
    targets = run("apt-get", "indextargets", *apt_options(), "--format", line, "Origin: Debian")
    return "\n".join(sorted(set(targets.splitlines()))) + "\n"


@cache
def apt_options(non_free=False):
    """Gives apt fresh package lists of its own, so that it needs no root and changes nothing."""
    state = CACHE / ("apt-non-free" if non_free else "apt")
    (state / "lists/partial").mkdir(parents=True, exist_ok=True)
    options = [f"-oDir::State::lists={state}/lists", f"-oDir::Cache={state}"]
    if non_free:
        (state / "sources.list").write_text(sources_list("non-free"))
        options += [f"-oDir::Etc::SourceList={state}/sources.list", "-oDir::Etc::SourceParts=-"]
    # An unrelated source may be unreachable; what matters shows when a package is fetched.
    subprocess.run(["apt-get", "update", "-qq", *options], capture_output=True)
    return options


def ask_apt(tool, *arguments):
    """Empty if there is no such package."""
    return subprocess.run([tool, *apt_options(), *arguments], capture_output=True, text=True).stdout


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


def program(path, *packages, alone=False):
    """The command that runs the program at `path`, from the first of `packages` that exists.

    `alone` leaves out what the package depends on.
    """

    def missing(package):
        options = ["--simulate", "--reinstall", "--no-install-recommends"]
        return re.findall(r"^Inst (\S+)", ask_apt("apt-get", "install", *options, package), re.M)

    def needed():
        found = next(filter(None, map(missing, packages)))
        return [package for package in found if package in packages or not alone]

    root = unpacked(Path(path).name, needed, ["./*"])
    libraries = ":".join(map(str, root.glob("**/lib/*-linux-gnu")))
    return ["env", f"LD_LIBRARY_PATH={libraries}", str(root / path)]
