"""Findings as text, JSON, GitHub's annotations and SARIF."""

import json
import os
from importlib.metadata import version
from pathlib import Path, PurePath
from urllib.parse import quote

from .._base.text import printable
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
        file = escape(below(Path.cwd(), each.file).replace(os.sep, "/"), "%\r\n:,")
        message = escape(_line(each), "%\r\n")
        lines.append(f"::error title=filecache ({each.code}),file={file}{place}::{message}")
    return "\n".join(lines)


def as_sarif(findings: list[ScanFinding]) -> str:
    rules = [
        {"id": code, "shortDescription": {"text": text}, "help": {"text": f"{text} See {PAGE}."}}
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
    path = PurePath(below(Path.cwd(), finding.file))
    uri = Path(path).as_uri() if path.is_absolute() else quote(os.fsencode(path.as_posix()))
    location: dict[str, object] = {"artifactLocation": {"uri": uri}}
    message = finding.message
    if finding.cell:  # A region would point into the notebook's JSON.
        message = f"cell {finding.cell} line {finding.line}: {message}"
    else:
        location["region"] = {"startLine": finding.line, "startColumn": finding.column}
    # SARIF takes square brackets for a link, and braces for a placeholder.
    escapes = {"[": r"\[", "]": r"\]", "{": "{{", "}": "}}"}
    return {
        "ruleId": finding.code,
        "level": "error",
        "message": {"text": printable(message).translate(str.maketrans(escapes))},
        "locations": [{"physicalLocation": location}],
    }
