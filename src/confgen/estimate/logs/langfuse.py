"""Langfuse's observations: in camelCase from its tables and API, else in snake_case."""

from typing import Any

from confgen.estimate.logs import request
from confgen.estimate.logs.request import LoggedRequest, Skip, parsed
from confgen.gateway.wire.wire import Json

# Langfuse's OpenAI client logs these where the request had none.
_FILLED_IN = {"temperature": 1, "top_p": 1, "frequency_penalty": 0, "presence_penalty": 0}
_ADVICE = "Export Langfuse's observations of type GENERATION, with their input and output."


def wrote(record: Json) -> bool:
    """Say whether a record is one of Langfuse's observations or traces."""
    has_start = "startTime" in record or "start_time" in record
    is_traced = "traceId" in record or "trace_id" in record
    return (has_start and is_traced and "type" in record) or "bookmarked" in record


def read(record: Json) -> LoggedRequest:
    def field(*names: str) -> Any:
        return next(filter(None, (parsed(record.get(name)) for name in names)), {})

    if record.get("type") != "GENERATION":
        raise Skip(request.OTHER, _ADVICE)
    if record.get("level") == "ERROR":
        raise Skip(request.FAILED)
    # The CSV of a table writes a text that has a comma as a JSON string.
    given, output = (_unquoted(record.get(name)) for name in ("input", "output"))
    notes = own if isinstance(own := field("metadata"), dict) else {}
    model = field("model", "provided_model_name", "providedModelName") or None
    body = {
        name: parsed(value)
        for name, value in field("modelParameters", "model_parameters").items()
        if value not in (_FILLED_IN.get(name), "Infinity", "inf")
    }
    body |= {"model": model, "response_format": parsed(notes.get("response_format"))}
    completion = request.completion_of(output)
    completion["choices"][0].setdefault("finish_reason", notes.get("finish_reason"))
    completion["model"] = completion.get("model") or model
    if usage := _usage(field("usageDetails", "usage_details", "usage")):
        completion["usage"] = usage
    cost = field("costDetails", "cost_details").get("total")
    cost = cost or field("totalCost", "total_cost", "calculatedTotalCost")
    time = field("startTime", "start_time")
    body |= request.body_of(given)
    return request.logged(body, completion, float(cost or 0) or None, time, _ADVICE)


def _unquoted(cell: object) -> object:
    is_quoted = isinstance(cell, str) and cell.startswith('"') and "," in cell
    inner = parsed(f"[{cell}]") if is_quoted else None
    return inner[0] if isinstance(inner, list) and len(inner) == 1 else cell


def _usage(counts: Json) -> Json:
    """Add up the counts. Langfuse keeps each token under one name: `input` has no cached ones."""

    def total(*words: str) -> int:
        return sum(int(counts[name] or 0) for name in counts if any(map(name.__contains__, words)))

    cached, written = total("cached", "cache_read"), total("cache_creation", "cache_write")
    return request.usage_of(
        total("input", "prompt"), total("output", "completion"), cached, written
    )
