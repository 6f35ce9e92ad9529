"""Recites each instance of a folder of the JSON Schema test suite under its schema's masks.

Fails if an invalid instance comes through, or a valid one comes through changed.
"""

import json
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

from support.conversations import CONVERSATIONS
from support.scripted_model import chat_template
from support.text_probe import probe
from support.vocabularies import chat_tokenizer


def read_cases(folder):
    for path in sorted(folder.glob("*.json")):
        for group in json.loads(path.read_text()):
            # A request's schema is an object.
            schema = group["schema"]
            schema = schema if isinstance(schema, dict) else {"allOf": [schema]}
            for test in group["tests"]:
                name = f"{path.stem}: {group['description']}: {test['description']}"
                yield name, schema, test["data"], test["valid"]


def recite(cases):
    texts = [json.dumps(data, ensure_ascii=False) for _, _, data, _ in cases]
    base = {"action": "generate", "source": chat_template("json")}
    base["messages"] = CONVERSATIONS["question"]
    requests = [
        base | {"schema": case[1], "text": text} for case, text in zip(cases, texts, strict=True)
    ]
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "m.gguf")
        chat_tokenizer(model, texts, 500)
        return probe(requests, model)


def main():
    cases = list(read_cases(Path(sys.argv[1])))
    counts, refusals, wrong = Counter(), Counter(), 0
    for (name, _, data, is_valid), answer in zip(cases, recite(cases), strict=True):
        if "error" in answer:
            reason = re.sub(r"'.*' names", "a reference names", answer["error"].split(": ", 1)[1])
            refusals[reason] += is_valid
            continue
        reply = answer["result"]
        is_accepted = reply["outcome"] == "finished"
        counts[is_valid, is_accepted] += 1
        if is_accepted and (not is_valid or json.loads(reply["content"]) != data):
            wrong += 1
            print("WRONG:", name)
        elif is_valid and not is_accepted:
            print("valid, but not accepted:", name)
    for is_valid, kind in ((True, "valid"), (False, "invalid")):
        total = counts[is_valid, True] + counts[is_valid, False]
        print(f"{counts[is_valid, True]} of {total} {kind} instances are accepted")
    print(f"{refusals.total()} more valid instances have a schema that is refused:")
    for reason, count in (+refusals).most_common():
        print(f"{count:5}  {reason}")
    return 0 if counts and not wrong else 1


if __name__ == "__main__":
    sys.exit(main())
