"""What a build offers to programs, as facts of one line each.

Each survey takes a recorded release, for the files that it stored, and a scratch folder.
"""

import json
import os
import re
import runpy
import tarfile

from support.binary import BUILD, REPO, diemux
from support.debian import run
from support.mock_hub import REPO as HUB_REPO
from support.mock_hub import MockHub
from support.offered_dialects import dialects
from support.offered_routes import routes, shape

RELEASES = REPO / "tests/release"
CACHED_MODELS = [f"hf:{HUB_REPO}", f"hf:{HUB_REPO}:Q4_K_M", f"hf:{HUB_REPO}:Q8_0"]
C_HEADERS = {"barswap": "barswap/barswap.h", "diemux_module_headers": "barswap/module/ioctl.h"}

help_entries = runpy.run_path(REPO / "scripts/packaging/man_page.py")["entries"]


def flags(_release, _scratch, words=()):
    text = diemux(*words, "--help").stdout
    command = " ".join(["diemux", *words])
    yield command
    for name, _ in help_entries(text, "Subcommands"):
        yield from flags(None, None, (*words, name))
    positionals = [term for term, _ in help_entries(text, "Positionals")]
    for term in positionals + [term for term, _ in help_entries(text, "Options")]:
        names, _, value = term.partition(" ")
        for name in [f"#{positionals.index(term)}"] if term in positionals else names.split(","):
            traits = [re.match(r"[A-Z]*", value.lstrip("["))[0] or "alone"]
            traits += ["optional"] * ("REQUIRED" not in value) + ["repeated"] * ("..." in value)
            traits += [f"={c}" for listed in re.findall("{(.*)}", value) for c in listed.split(",")]
            yield from (f"{command} {name} {trait}" for trait in traits)


def reports(release, scratch):
    """The JSON of the commands that need no daemon."""
    model = scratch / "tiny.gguf"
    diemux("synth", "--shape", "tiny-qwen35moe", "--out", model)
    sim = "--rig sim --backend cpu --threads 1"
    for command, exit_code in {
        f"plan --model {model} --rig sim --dies 2": 0,
        f"forecast --model {model} --dies 2 --prompt 512": 0,
        f"bench --model {model} {sim} --dies 2 --prompt 8 --generate 2 --repeat 1": 0,
        f"swap-test 0 1 {sim} --pattern-mib 1": 0,
        f"selftest {sim} --only hand_off --pattern-mib 1": 0,
        f"prove {sim} --pattern-mib 1 --skip doctor,selftest --report {scratch}/report": 0,
        f"doctor --pci-dump {release}/lspci": 1,
    }.items():
        words = command.split()
        result = diemux(*words, "--json", expect=exit_code, env={"DIEMUX_STATE_DIR": str(scratch)})
        yield from shape(f"{words[0]} ", json.loads(result.stdout))
    # Its values depend on the machine.
    yield from (
        f"rig status .{key}" for key in json.loads(diemux("rig", "status", "--json").stdout)
    )


def c_api(_release, scratch):
    """Prototypes that the library defines, the layout of structures, and the value of macros."""
    source = "".join(
        (BUILD / "include" / f / header).read_text() for f, header in C_HEADERS.items()
    )
    source = re.sub(r"/\*.*?\*/", "", source, flags=re.S)
    values = re.findall(r"^#define (B\w+) +\S", source, re.M)
    for name, members in re.findall(r"(struct \w+) {(.*?)}", source, re.S):
        values.append(f"sizeof({name})")
        for member in re.findall(r"(\w+)(?:\[\w+\])?;", members):
            if member != "reserved":
                values += [f"offsetof({name}, {member})", f"sizeof((({name}*)0)->{member})"]
    lines = [f"#include <{header}>" for header in ["stdio.h", *C_HEADERS.values()]]
    lines += [f'printf("{value} = %llu\\n", (unsigned long long)({value}));' for value in values]
    lines.insert(len(C_HEADERS) + 1, "int main(void) {")
    (scratch / "api.c").write_text("\n".join([*lines, "}"]))
    options = [f"-I{BUILD}/include/{folder}" for folder in C_HEADERS]
    run("gcc", scratch / "api.c", *options, "-aux-info", scratch / "aux", "-o", scratch / "api")
    yield from run(scratch / "api").splitlines()
    defined = re.findall(r" T (\w+)", run("nm", BUILD / "libbarswap.a"))
    for prototype, name in re.findall(r"extern (.*?(bs_\w+) \(.*)", (scratch / "aux").read_text()):
        if name in defined:
            yield prototype


def configurations(release, _scratch):
    for path in (release / "config").glob("*.toml"):
        env = {"DIEMUX_SOCKET": "/default.sock"}
        text = diemux("serve", "--config", path, "--check", env=env).stdout
        for line in text.replace(str(path.parent), ".").splitlines():
            subject = re.match(r"(model \S+ )?", line)[0]
            yield from (f"{path.name}: {subject}{p}" for p in line[len(subject) :].split(", "))


def cache(release, scratch):
    with tarfile.open(release / "cache.tar.xz") as packed:
        packed.extractall(scratch, filter="data")
    # This hub has nothing, so only the cache can give a model.
    with MockHub() as hub:
        env = {"HF_ENDPOINT": hub.url, "DIEMUX_CACHE": str(scratch / "cache"), "no_proxy": "*"}
        for name in CACHED_MODELS:
            tokens = diemux("tokenize", "--model", name, stdin="the Software", env=env).stdout
            yield f"{name} tokenizes to {tokens.strip()}"
            options = ("--rig", "sim", "--backend", "cpu", "--tokens", "1,2")
            diemux("logits", "--model", name, *options, "--out", scratch / "logits", env=env)
            yield f"{name} gives {(scratch / 'logits').stat().st_size} bytes of logits"
        yield f"the hub got {len(hub.requests)} requests"


def notes(release, _scratch):
    reader = os.environ.get("DIEMUX_RIG_NOTES", BUILD / "bin/rig_notes")
    return run(reader, "read", release / "notes").splitlines()


OFFERS = {
    survey.__name__: survey
    for survey in (flags, routes, dialects, reports, c_api, configurations, cache, notes)
}
