"""Writes the files in logs/, by sending `CALLS` through real libraries to `fake_provider`.

    python tests/estimate/make_logs.py litellm|langfuse|otel|openllmetry|indexed|batch

Each needs its library, with openai and aiohttp, in an environment of its own. Nothing leaves
the loopback. Where each file comes from:

- litellm.jsonl: LiteLLM 1.108.36's generic callback. Its s3 and gcs ones write the same payload.
- litellm_spend.json: the function with which its proxy makes a row. No proxy or database ran.
- langfuse*: what Langfuse 5.4.0's OpenAI client sent. No Langfuse server ran: the rows around it
  follow the export's field reference and the server's source (observation-stream.ts,
  transformStreamToCsv.ts), with only the fields that matter here.
- otel*: opentelemetry-instrumentation-openai-v2 2.4b0 with opentelemetry-util-genai 0.4b0, through
  the SDK 1.46.2's console exporter and opentelemetry-exporter-otlp-json-file 0.67b2.
- openllmetry*: opentelemetry-instrumentation-openai 0.62.4, and 0.47.5 (SDK 1.37.0) as indexed.
- batch*: the stand-in's replies, in rows that are written here in the form of OpenAI's Batch API.
"""

import asyncio
import contextlib
import io
import json
import os
import re
import sys
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from fake_provider import Provider, Reply, failure

FOLDER = Path(__file__).parent / "logs"
CHAT, RESPONSES, EMBEDDINGS = "chat/completions", "responses", "embeddings"
CITY = {"type": "object", "properties": {"city": {"type": "string"}}}
WEATHER = {"name": "weather", "description": "Today's weather.", "parameters": CITY}
TOOLS = [{"type": "function", "function": WEATHER}]
SCHEMA = {"type": "json_schema", "json_schema": {"name": "place", "schema": CITY}}
FLAT_SCHEMA = {"type": "json_schema", **SCHEMA["json_schema"]}
CALL = {"id": "call_1", "type": "function", "function": {"name": "weather", "arguments": "{}"}}


def chat(text, *more, **settings):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": text}]
    return CHAT, {"model": "gpt-4o-mini", "messages": [*messages, *more], **settings}


CALLS = [
    chat("Capital of Perú?", temperature=0.5, max_tokens=20),
    chat("Weather in Lima?", tools=TOOLS),
    chat("A city, as JSON.", response_format={"type": "json_object"}),
    chat("A place, as JSON.", response_format=SCHEMA),
    chat("Stream it.", stream=True, stream_options={"include_usage": True}),
    chat(
        "Is it warm?",
        {"role": "assistant", "content": None, "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "call_1", "content": "Sunny"},
        tools=TOOLS,
    ),
    (RESPONSES, {"model": "gpt-4o-mini", "instructions": "Be brief.", "input": "Respond."}),
    (
        RESPONSES,
        {"model": "gpt-4o-mini", "input": "Weather?", "tools": [{"type": "function", **WEATHER}]},
    ),
    (RESPONSES, {"model": "gpt-4o-mini", "input": "JSON.", "text": {"format": FLAT_SCHEMA}}),
    chat("Fail."),
    (EMBEDDINGS, {"model": "text-embedding-3-small", "input": "Lima"}),
]


def script(request):
    text = json.dumps(request.body)
    if "Fail." in text:
        return failure(400)
    if "Weather" in text:
        return Reply(None, tool_calls=[("weather", {"city": "Lima"})])
    return Reply('{"city": "Lima"}' if "JSON" in text else "It is Lima")


@contextlib.contextmanager
def receiver():
    """Yield an address on the loopback, and the bodies that are posted to it."""
    bodies = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(self.rfile.read(int(self.headers["content-length"])))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", bodies
        server.shutdown()


def without_machine(value):
    """Blank the tracebacks, which name this machine's paths, and LiteLLM's longest notes."""
    if isinstance(value, dict):
        dropped = ("traceback", "exception.stacktrace", "model_map_value", "hidden_params")
        if value.get("key") in dropped:
            return value | {"value": {"stringValue": ""}}
        return {k: None if k in dropped else without_machine(one) for k, one in value.items()}
    return [*map(without_machine, value)] if isinstance(value, list) else value


def write(name, records, indent=None):
    lines = (json.dumps(without_machine(one), indent=indent, default=str) for one in records)
    (FOLDER / name).write_text("".join(f"{line}\n" for line in lines))


def call_all(openai):
    client = openai.OpenAI(max_retries=0)
    ends = {CHAT: client.chat.completions, RESPONSES: client.responses}
    for path, body in CALLS:
        with contextlib.suppress(openai.BadRequestError):
            reply = ends.get(path, client.embeddings).create(**body)
            if body.get("stream"):
                list(reply)


def make_litellm():
    os.environ |= {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_TELEMETRY": "False"}
    os.environ["STORE_PROMPTS_IN_SPEND_LOGS"] = "true"
    import litellm
    from litellm.integrations.custom_logger import CustomLogger
    from litellm.integrations.generic_api.generic_api_callback import GenericAPILogger
    from litellm.proxy.spend_tracking.spend_tracking_utils import get_logging_payload

    litellm.telemetry, spend = False, []

    class Spend(CustomLogger):
        async def async_log_success_event(self, kwargs, response_obj, start_time, end_time):
            spend.append(get_logging_payload(kwargs, response_obj, start_time, end_time))

        async def async_log_failure_event(self, kwargs, response_obj, start_time, end_time):
            await self.async_log_success_event(kwargs, response_obj, start_time, end_time)
            spend[-1]["status"] = "failure"  # As the proxy's own hook marks it.

    async def call(path, body, **more):
        ends = {CHAT: litellm.acompletion, RESPONSES: litellm.aresponses}
        ends |= {EMBEDDINGS: litellm.aembedding, "messages": litellm.anthropic_messages}
        with contextlib.suppress(litellm.BadRequestError):
            reply = await ends[path](**body, proxy_server_request={"body": dict(body)}, **more)
            if body.get("stream"):
                [chunk async for chunk in reply]
        await asyncio.sleep(0.5)

    async def send(url):
        litellm.callbacks = [logger := GenericAPILogger(endpoint=url), Spend()]
        for path, body in CALLS:
            await call(path, body)
        base = os.environ["OPENAI_BASE_URL"].removesuffix("/v1")
        await call("messages", ANTHROPIC, api_base=base, api_key="none")
        litellm.cache = litellm.Cache()
        for _ in range(2):
            await call(*chat("Twice."))
        litellm.turn_off_message_logging = True
        await call(*chat("Secret."))
        await logger.flush_queue()

    with receiver() as (url, bodies):
        asyncio.run(send(url))
    write("litellm.jsonl", [one for body in bodies for one in json.loads(body)])
    cells = ("metadata", "messages", "response", "proxy_server_request", "request_tags")
    rows = [row | {name: json.loads(row[name]) for name in cells} for row in spend]
    write("litellm_spend.json", [rows])


ANTHROPIC = {
    "model": "anthropic/claude-haiku-4-5",
    "system": "Be brief.",
    "messages": [{"role": "user", "content": "Weather in Cusco?"}],
    "max_tokens": 20,
    "tools": [{"name": "weather", "input_schema": CITY}],
}


def make_langfuse():
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    with receiver() as (url, bodies):
        os.environ |= {"LANGFUSE_BASE_URL": url, "LANGFUSE_HOST": url}
        os.environ |= {"LANGFUSE_PUBLIC_KEY": "pk", "LANGFUSE_SECRET_KEY": "sk"}
        os.environ["OTEL_EXPORTER_OTLP_TRACES_COMPRESSION"] = "none"
        from langfuse import get_client
        from langfuse.openai import openai

        with get_client().start_as_current_observation(name="app", input="Hi", output="Bye"):
            call_all(openai)
        get_client().flush()
    exports = map(ExportTraceServiceRequest.FromString, bodies)
    scopes = (scope for one in exports for own in one.resource_spans for scope in own.scope_spans)
    rows = [observation(span) for scope in scopes for span in scope.spans]
    write("langfuse.json", [{"data": rows, "meta": {"page": 1}}])
    write("langfuse_blob.jsonl", map(in_blob_storage, rows))
    lines = [",".join(rows[0]), *(",".join(map(csv_cell, row.values())) for row in rows)]
    (FOLDER / "langfuse.csv").write_text("\n".join(lines) + "\n", encoding="utf-8")


def observation(span):
    """What Langfuse's server makes of a span. The prices are made up."""
    own = {}
    for pair in span.attributes:
        name = pair.key.removeprefix("langfuse.observation.")
        own[name] = pair.value.string_value
        with contextlib.suppress(ValueError):
            own[name] = json.loads(own[name])
    usage = own.get("usage_details", {})
    counts = {
        "input": usage.get("prompt_tokens", usage.get("input_tokens", 0)),
        "output": usage.get("completion_tokens", usage.get("output_tokens", 0)),
    }
    start = datetime.fromtimestamp(span.start_time_unix_nano / 1e9, UTC)
    return {
        "id": span.span_id.hex(),
        "traceId": span.trace_id.hex(),
        "type": own["type"].upper(),
        "startTime": start.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        "level": own.get("level", "DEFAULT"),
        "model": own.get("model.name"),
        "modelParameters": own.get("model.parameters"),
        "input": own.get("input"),
        "output": own.get("output"),
        "metadata": {k.split(".")[1]: own[k] for k in own if k.startswith("metadata.")},
        "usageDetails": counts | {"input_cached_tokens": 0, "total": sum(counts.values())},
        "costDetails": {"total": 2.7e-6} if usage else {},
    }


def in_blob_storage(row):
    def text(value):
        return value if value is None or isinstance(value, str) else json.dumps(value)

    row = {re.sub("([A-Z])", r"_\1", name).lower(): value for name, value in row.items()}
    row["provided_model_name"] = row.pop("model")
    row["start_time"] = row["start_time"].replace("T", " ").replace("Z", "000")
    row["metadata"] = {name: text(value) for name, value in row["metadata"].items()}
    return row | {name: text(row[name]) for name in ("input", "output", "model_parameters")}


def csv_cell(value):
    text = json.dumps("" if value is None else value, separators=(",", ":"), ensure_ascii=False)
    is_bare = text.startswith('"') and "," not in text
    return text if is_bare else '"' + text.replace('"', '""') + '"'


def traced(instrumentor, console=None, otlp=None):
    """Write the spans of all calls to the files with these names."""
    import openai
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider, export

    provider = TracerProvider(resource=Resource({"service.name": "app"}))
    printed, lines = [], io.StringIO()
    printer = export.ConsoleSpanExporter(
        formatter=lambda span: printed.append(span.to_json()) or ""
    )
    provider.add_span_processor(export.SimpleSpanProcessor(printer))
    if otlp:
        from opentelemetry.exporter.otlp.json.file.trace_exporter import FileSpanExporter

        provider.add_span_processor(export.BatchSpanProcessor(FileSpanExporter(stream=lines)))
    instrumentor.instrument(tracer_provider=provider)
    with provider.get_tracer("app").start_as_current_span("request"):
        call_all(openai)
    provider.force_flush()
    if otlp:
        write(otlp, map(json.loads, lines.getvalue().splitlines()))
    if console:
        write(console, map(json.loads, printed), indent=4)


def make_otel():
    os.environ["OTEL_SEMCONV_STABILITY_OPT_IN"] = "gen_ai_latest_experimental"
    os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "span_only"
    from opentelemetry.instrumentation.openai_v2 import OpenAIInstrumentor

    traced(OpenAIInstrumentor(), "otel_console.json", "otel.jsonl")


def make_openllmetry():
    from opentelemetry.instrumentation.openai import OpenAIInstrumentor

    traced(OpenAIInstrumentor(), otlp="openllmetry.jsonl")


def make_indexed():
    from opentelemetry.instrumentation.openai import OpenAIInstrumentor

    traced(OpenAIInstrumentor(), "openllmetry_indexed.json")


def make_batch():
    import openai

    client, inputs, outputs = openai.OpenAI(max_retries=0), [], []
    for number, (path, given) in enumerate(CALLS):
        body = {name: value for name, value in given.items() if "stream" not in name}
        try:
            status, reply = 200, client.post(path, body=body, cast_to=object)
        except openai.BadRequestError as error:
            status, reply = 400, error.response.json()
        id = {"custom_id": f"request-{number}"}
        inputs.append(id | {"method": "POST", "url": f"/v1/{path}", "body": body})
        response = {"status_code": status, "request_id": f"req_{number}", "body": reply}
        outputs.append({"id": f"batch_req_{number}", **id, "response": response, "error": None})
    write("batch_input.jsonl", inputs)
    write("batch_output.jsonl", outputs[::-1])


if __name__ == "__main__":
    with Provider(script).running() as provider:
        os.environ |= {"OPENAI_BASE_URL": provider.url, "OPENAI_API_KEY": "none"}
        globals()[f"make_{sys.argv[1]}"]()
