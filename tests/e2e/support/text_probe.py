"""Drives the text libraries through the text_probe program, and fetches published templates."""

import functools
import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

from support.binary import BUILD

TOOLS = Path(os.environ.get("DIEMUX_TOOLS", Path.home() / ".cache" / "diemux-tools"))
TRL_VERSION = "1.20.0"


def probe(requests, model=None, timeout=600):
    """The answer to each request: {"result": ...} or {"error": ...}."""
    done = subprocess.run(
        [BUILD / "bin" / "text_probe", *([model] if model else [])],
        input="".join(json.dumps(request) + "\n" for request in requests).encode(),
        stdout=subprocess.PIPE,
        timeout=timeout,
        check=True,
    )
    answers = [json.loads(line) for line in done.stdout.splitlines()]
    assert len(answers) == len(requests)
    return answers


def results(requests, model=None):
    """The same, for requests that must succeed."""
    answers = probe(requests, model)
    assert [answer["error"] for answer in answers if "error" in answer] == []
    return [answer["result"] for answer in answers]


@functools.cache
def published_templates():
    """The chat templates that Hugging Face's trl package carries, by name."""
    wheel = TOOLS / f"trl-{TRL_VERSION}-py3-none-any.whl"
    if not zipfile.is_zipfile(wheel):
        download = ["download", "-q", "--no-deps", "--only-binary=:all:", "--dest", TOOLS]
        subprocess.run([sys.executable, "-m", "pip", *download, f"trl=={TRL_VERSION}"], check=True)
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if name.endswith(".jinja")]
        return {Path(name).stem: archive.read(name).decode() for name in names}


def reference_render(source, **variables):
    """Renders with jinja2, as transformers sets it up."""
    from transformers.utils.chat_template_utils import _compile_jinja_template

    return _compile_jinja_template(source).render(**variables)


def key_phrases(keys):
    """For a model that rambles, and would else seldom hit upon a required key."""
    forms = ("{json}:", ", {json}:", "<parameter={key}>\n", "\n</parameter>\n<parameter={key}>\n")
    return [form.format(key=key, json=json.dumps(key)) for key in keys for form in forms]
