"""Prints docs/fields.md from the ModelServer's CRD, whose file is the one argument."""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

Schema = dict[str, Any]

INTRODUCTION = """\
# Fields of a ModelServer

`make generate` writes this page from the CRD, so `kubectl explain modelserver.spec` shows the same text.
[ModelServer](modelserver.md) has examples. Times are written as `30s`, `5m` or `1h30m`.
"""
# Kubernetes documents the insides of the first two, and only the operator reads those of the third.
NOT_OPENED = {"spec.tolerations", "status.conditions", "status.rollout"}


def kind(schema: Schema) -> str:
    if choices := [f"`{choice}`" for choice in schema.get("enum", []) if choice is not None]:
        return ", ".join(choices)
    if "items" in schema:
        most = f"up to {schema['maxItems']} " if "maxItems" in schema else ""
        return f"list of {most}{kind(schema['items'])}s"
    if "additionalProperties" in schema:
        return "map"
    return str(schema.get("type", "quantity"))


def meaning(schema: Schema, is_required: bool) -> str:
    sentences = ["**Required.**"] * is_required + [" ".join(schema["description"].split())]
    if isinstance(default := schema.get("default"), str | int):
        sentences.append(f"The default is `{json.dumps(default).strip(chr(34))}`.")
    return " ".join(sentences)


def anchor(path: str) -> str:
    return re.sub(r"\W", "", path).lower()


def sections(path: str, schema: Schema) -> Iterator[str]:
    """A table of the object's fields, and then a section for each field that has fields of its own."""
    rows, inner = [], {}
    for name, field in schema["properties"].items():
        own_path, title = f"{path}.{name}", f"`{name}`"
        if "description" not in field:
            sys.exit(f"{own_path} has no description; give it a doc comment in src/api")
        if "properties" in (element := field.get("items", field)) and own_path not in NOT_OPENED:
            inner[own_path + "[]" * ("items" in field)] = element
            title = f"[{title}](#{anchor(own_path)})"
        # The operator always writes the status, so its defaults say nothing to a reader.
        shown = {"description": field["description"]} if path == "status" else field
        rows.append(f"| {title} | {kind(field)} | {meaning(shown, name in schema.get('required', []))} |\n")
    yield f"## {path}\n\n| Field | Type | Meaning |\n|---|---|---|\n{''.join(rows)}"
    for own_path, element in inner.items():
        yield from sections(own_path, element)


def main() -> None:
    [version] = yaml.safe_load(Path(sys.argv[1]).read_text())["spec"]["versions"]
    root = version["schema"]["openAPIV3Schema"]["properties"]
    parts = [*sections("spec", root["spec"]), *sections("status", root["status"])]
    print(INTRODUCTION, *parts, sep="\n", end="")


if __name__ == "__main__":
    main()
