"""Prints diemux(1), made of the program's own --help so that the two cannot differ.

Usage: man_page.py PROGRAM
"""

import re
import subprocess
import sys
from collections.abc import Iterator

ENDING = """\
.SH EXIT STATUS
0 on success, 1 on failure, 2 on wrong usage.
.SH FILES
.TP
.I /etc/diemux/diemux.toml
The settings of diemux.service.
.TP
.I /var/lib/diemux
The layout, the verdict of swap\\-test, and the note of a step that never ended.
.TP
.I /var/cache/diemux
The models that root has pulled.
.SH SEE ALSO
The manual, in
.IR /usr/share/doc/diemux ;
.BR "diemux\\-bring\\-up \\-\\-help" ."""


def ask(*command: str) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def escaped(text: str) -> str:
    return "\\&" + text.replace("\\", "\\e").replace("-", "\\-").replace("`", "\\(ga")


def entries(help_text: str, heading: str) -> list[tuple[str, str]]:
    """Each term under a heading, with its description, which follows or starts the next line."""
    sections = re.findall(rf"^{heading}[\w ]*:\n(.*?)(?:\n\n|\Z)", help_text, re.M | re.S | re.I)
    found = []
    for entry in re.split(r"\n(?=  \S)", "\n".join(sections)) if sections else []:
        # Descriptions start in column 30, and a term may reach right up to it.
        head, _, rest = entry.partition("\n")
        term, description = (head, rest) if rest.strip() else (head[:30], head[30:])
        found.append((term.strip(), " ".join(description.split())))
    return found


def describe(program: str, words: list[str]) -> Iterator[str]:
    help_text = ask(program, *words, "--help")
    subcommands = entries(help_text, "Subcommands")
    for name, _ in subcommands:
        yield from describe(program, [*words, name])
    if subcommands:
        return
    yield f'.SS "{escaped(" ".join(["diemux", *words]))}"'
    yield escaped(help_text.splitlines()[0]) + "."
    for term, description in entries(help_text, "Positionals") + entries(help_text, "Options"):
        if "--help" not in term:
            yield f".TP\n\\fB{escaped(term)}\\fR\n{escaped(description)}"


def main(program: str) -> None:
    print(f'.TH DIEMUX 1 "" "{ask(program, "--version").strip()}"\n.ad l')
    print(".SH NAME\ndiemux \\- serve language models from Tesla K80 dies")
    print(".SH SYNOPSIS\n.B diemux\n.I COMMAND\n.RI [ OPTION ...]")
    print(f".SH DESCRIPTION\n{escaped(ask(program, '--help').splitlines()[0])}")
    print(".SH COMMANDS", *describe(program, []), ENDING, sep="\n")


if __name__ == "__main__":
    main(sys.argv[1])
