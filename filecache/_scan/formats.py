"""Findings as text, JSON, GitHub's annotations and SARIF."""

import json
import os
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path, PurePath
from urllib.parse import quote

from .._base.text import printable
from .gitignore import repository_of
from .scanner import PAGE, ScanFinding
from .settings import CODES, below


def as_text(findings: list[ScanFinding]) -> str:
    return "\n".join(printable(_line(each)) for each in findings)


def as_json(findings: list[ScanFinding]) -> str:
    fields = ("file", "cell", "line", "column", "function", "code", "message")
    records = [{name: getattr(each, name) for name in fields} for each in findings]
    return json.dumps([{k: v for k, v in r.items() if v is not None} for r in records], indent=2)


def as_github(findings: list[ScanFinding]) -> str:
    def escape(text: str, special: str) -> str:
        return printable("".join(f"%{ord(c):02X}" if c in special else c for c in text))

    lines = []
    for each in findings:
        place = "" if each.cell else f",line={each.line},col={each.column}"
        file = escape(_from_the_root(each.file).replace(os.sep, "/"), "%\r\n:,")
        message = escape(_line(each), "%\r\n")
        lines.append(f"::error title=filecache ({each.code}),file={file}{place}::{message}")
    return "\n".join(lines)


def as_sarif(findings: list[ScanFinding]) -> str:
    rules = [
        {
            "id": code,
            "shortDescription": {"text": text},
            "fullDescription": {"text": text},
            "help": {"text": f"{text} See {PAGE}."},
        }
        for code, text in CODES.items()
    ]
    run = {
        "tool": {
            "driver": {"name": "filecache", "version": version("cached-by-file"), "rules": rules}
        },
        "columnKind": "unicodeCodePoints",
        "results": list(map(_sarif_result, findings)),
    }
    schema = "https://json.schemastore.org/sarif-2.1.0.json"
    return json.dumps({"$schema": schema, "version": "2.1.0", "runs": [run]}, indent=2)


FORMATS = {"text": as_text, "json": as_json, "github": as_github, "sarif": as_sarif}


def _line(finding: ScanFinding) -> str:
    cell = f"cell {finding.cell}:" if finding.cell else ""
    return f"{finding.file}:{cell}{finding.line}:{finding.column}: {finding.code} {finding.message}"


def _sarif_result(finding: ScanFinding) -> dict[str, object]:
    path = PurePath(_from_the_root(finding.file))
    uri = Path(path).as_uri() if path.is_absolute() else quote(os.fsencode(path.as_posix()))
    module, number = finding.source
    message, text = finding.message, module.lines[number - 1]
    line, column, end = finding.line, finding.column, len(text) + 1
    if finding.cell:  # GitHub needs a region, and would look for it in the notebook's JSON.
        message, line, column, end = f"cell {finding.cell} line {line}: {message}", 1, 1, 2
    region = {"startLine": line, "startColumn": column, "endLine": line, "endColumn": end}
    location = {"artifactLocation": {"uri": uri}, "region": region}
    # So that a finding is still the same one after lines are added above it.
    fingerprint = sha256(ascii((finding.code, finding.function, text.strip())).encode())
    # SARIF takes square brackets for a link, and braces for a placeholder.
    escapes = {"[": r"\[", "]": r"\]", "{": "{{", "}": "}}"}
    return {
        "ruleId": finding.code,
        "level": "error",
        "message": {"text": printable(message).translate(str.maketrans(escapes))},
        "locations": [{"physicalLocation": location}],
        "partialFingerprints": {"primaryLocationLineHash": fingerprint.hexdigest()[:16]},
    }


def _from_the_root(path: str) -> str:
    return below(repository_of(Path.cwd()) or Path.cwd(), path)
