"""Any result as JSON text."""

import json
from typing import Any

from dagster_lakechecks.model.result import Report, to_json


def json_text(value: object) -> str:
    text = json.dumps(to_json(value))
    if "NaN" in text or "Infinity" in text:  # JSON has no such numbers
        return json.dumps(json.loads(text, parse_constant=str))
    return text


def report_json(report: Report) -> dict[str, Any]:
    return {"status": report.status, **to_json(report)}
