"""A policy's answer in the form of a chat completion, whole or as a stream."""

import json
import time
from typing import Any

from confgen.live.running import Answer

REFUSAL = "No answer was reliable enough to give."


def completion(
    id: str, model: str, answer: Answer, promise: str, *, joined: bool
) -> dict[str, Any]:
    """A choice for each picked output, or one for all if `joined`, or else a refusal."""
    picked = [answer.items[step] for step in answer.selection.indices]
    endings = ["length" if item.columns.get("ended") == "length" else "stop" for item in picked]
    said: list[tuple[str | None, str]] = list(zip(answer.outputs, endings, strict=True))
    if not any(answer.outputs):
        said = [(None, "stop")]
    elif joined:
        said = [(" ".join(answer.outputs), "stop")]
    return {
        "id": id,
        "object": "chat.completion",
        "created": int(time.time()),
        "model": model,
        "choices": [
            {
                "index": index,
                "message": {
                    "role": "assistant",
                    "content": text,
                    "refusal": REFUSAL if text is None else None,
                },
                "finish_reason": ending,
                "logprobs": None,
            }
            for index, (text, ending) in enumerate(said)
        ],
        "usage": {
            "prompt_tokens": answer.prompt_tokens,
            "completion_tokens": answer.completion_tokens,
            "total_tokens": answer.prompt_tokens + answer.completion_tokens,
        },
        "confgen": {"promise": promise, "picked": answer.selection.indices, **answer.described()},
    }


def as_events(whole: dict[str, Any], *, with_usage: bool) -> str:
    """Nothing is known to be picked until sampling stops, so each choice comes in one piece."""
    head = {name: whole[name] for name in ("id", "created", "model")} | {
        "object": "chat.completion.chunk"
    }
    chunks = []
    for choice in whole["choices"]:
        for delta, ending in ((choice["message"], None), ({}, choice["finish_reason"])):
            chunks.append(
                {"choices": [{"index": choice["index"], "delta": delta, "finish_reason": ending}]}
            )
    chunks[-1] |= {"confgen": whole["confgen"]}
    if with_usage:
        chunks.append({"choices": [], "usage": whole["usage"]})
    return "".join(f"data: {json.dumps(head | chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"
