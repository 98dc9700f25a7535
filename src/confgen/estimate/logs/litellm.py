"""LiteLLM's StandardLoggingPayload, and the spend logs of its proxy."""

from confgen.estimate.logs import request
from confgen.estimate.logs.request import LoggedRequest, Skip, parsed
from confgen.gateway.wire.chat import CHAT
from confgen.gateway.wire.wire import Json

_WIRES = dict.fromkeys(("completion", "acompletion"), CHAT) | {
    "responses": request.RESPONSES,
    "aresponses": request.RESPONSES,
    "anthropic_messages": request.ANTHROPIC,
}
_OWN = ("litellm_", "extra_", "api_", "max_retries", "timeout")
_ADVICE = (
    "In LiteLLM, leave turn_off_message_logging off. Spend logs need store_prompts_in_spend_logs, "
    "and a MAX_STRING_LENGTH_PROMPT_IN_DB above the longest message."
)


def read(record: Json) -> LoggedRequest:
    if record.get("status") == "failure":
        raise Skip(request.FAILED)
    if not (wire := _WIRES.get(record["call_type"])):
        raise Skip(request.OTHER)
    if str(record.get("cache_hit")).lower() == "true":
        raise Skip(request.CACHED)
    body = parsed(record.get("proxy_server_request")) or {
        **(parsed(record.get("model_parameters")) or {}),
        "model": record.get("model_group") or record.get("model"),
        wire.conversation[0]: parsed(record.get("messages")),
    }
    own = {name: value for name, value in body.items() if not name.startswith(_OWN)}
    reply, cost = parsed(record.get("response")), record.get("response_cost", record.get("spend"))
    completion = request.completion_of(reply or None)
    if isinstance(reply, dict) and "prompt_tokens" in (reply.get("usage") or ()):
        completion["usage"] = reply["usage"]  # Even a Response's is logged under chat's names.
    if not completion.get("usage"):
        counts = record.get("prompt_tokens"), record.get("completion_tokens")
        completion["usage"] = request.usage_of(*counts)
    body = own | (body.get("extra_body") or {})
    found = request.logged(body, completion, cost, record.get("startTime"), _ADVICE, wire)
    for text in (found.reply.text, *(str(turn.get("content")) for turn in found.messages)):
        if text == "redacted-by-litellm":
            raise Skip(request.NO_CONTENT, _ADVICE)
        if "(litellm_truncated skipped " in text:
            raise Skip("cut short in the log", _ADVICE)
    return found
