"""`as-good` on SmolLM2: streamed through the gateway, and its judge against recorded verdicts.

It needs two llama-servers: 135M at CONFGEN_LLAMA_URL, and 360M at CONFGEN_LLAMA_360M_URL. Start
the second with `-np 2 -c 16384`, since a judge's prompts are long.
"""

import json
import os
import tempfile
import time
import urllib.request
from itertools import product
from pathlib import Path
from statistics import median

import numpy as np
import openai
from gateway import announced
from tables import STORES, markdown, public_table

import confgen
from confgen import loop
from confgen.models.calls import Account, Calls

SMALL, LARGE = os.environ["CONFGEN_LLAMA_URL"], os.environ["CONFGEN_LLAMA_360M_URL"]
TASK = f"""prompt.passthrough = true
rule.require = "as-good"
[[stage]]
model = {{ name = "135M", base_url = "{SMALL}", price = {{ input = 0.135, output = 0.135 }} }}
scorer = "router"
[[stage]]
model = {{ name = "360M", base_url = "{LARGE}", price = {{ input = 0.36, output = 0.36 }} }}
"""
ASKS = (
    "Describe {} in one sentence.",
    "Write two lines of verse about {}.",
    "Explain {} to a child.",
    "Give one surprising fact about {}.",
    "Write a slogan for {}.",
)
TOPICS = (
    *("rain", "bread", "the moon", "bicycles", "libraries", "coffee", "volcanoes", "chess"),
    *("bees", "trains", "sleep", "the sea", "maps", "gardens", "music", "winter"),
    *("bridges", "cats", "clocks", "deserts", "tea", "snow", "owls", "kites"),
)
TOKENS, PAIRS = 40, 32


def streamed(url, prompt, tokens=TOKENS):
    """Return the seconds to the first token, and the stage that answered."""
    with openai.OpenAI(base_url=url, api_key="none", max_retries=0) as client:
        ask, start = client.chat.completions.with_raw_response.create, time.perf_counter()
        messages = [{"role": "user", "content": prompt}]
        streaming = {"stream": True, "stream_options": {"include_usage": True}}
        reply = ask(model="360M", messages=messages, max_tokens=tokens, **streaming)
        texts = (chunk for chunk in reply.parse() if chunk.choices)
        times = [time.perf_counter() - start for chunk in texts if chunk.choices[0].delta.content]
    return times[0], reply.headers.get("x-confgen-stage")


def settled(url, requests):
    """Return the gateway's figures, once it has counted that many requests and their judging."""
    while True:
        with urllib.request.urlopen(url.removesuffix("v1") + "status") as reply:
            totals = json.load(reply)["totals"]
        if totals["requests"] >= requests:
            return totals
        time.sleep(0.1)


def live():
    prompts = [ask.format(topic) for ask, topic in product(ASKS, TOPICS)]
    np.random.default_rng(0).shuffle(prompts)
    # Direct calls get prompts of their own, since a repeated one would be in the server's cache.
    prompts, others = prompts[:100], prompts[100:]
    waits, direct = {"135M": [], "360M": []}, {SMALL: [], LARGE: []}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "task.toml").write_text(TASK)
        serve = "-m confgen serve task.toml --gamma 0.9 --port 0"
        with announced(*serve.split(), upstream=LARGE, cwd=folder) as server:
            for count, prompt in enumerate(prompts, 1):
                seconds, stage = streamed(server.url, prompt)
                waits[stage].append(seconds)
                totals = settled(server.url, count)
                if count % 5 == 0:
                    other = others.pop()
                    for url, own in direct.items():
                        own.append(streamed(url, other, 3)[0])
    money, cheap = totals["money"]["USD"], len(waits["135M"])
    lines = [
        [f"{len(prompts)} requests, γ = 0.9", ""],
        ["answered by 135M", f"{cheap / len(prompts):.2f}"],
        ["pairs judged", totals["judged"]],
        ["of those, with an unreadable verdict", totals["unreadable"]],
    ]
    for (stage, own), theirs in zip(waits.items(), direct.values(), strict=True):
        medians = (f"{1000 * median(times):.0f} ms" if times else "none" for times in (own, theirs))
        lines.append([f"first token from {stage}: gateway / direct", " / ".join(medians)])
    return markdown([*lines, ["bill / direct", f"{money['cost'] / money['full_cost']:.2f}"]])


def verdict(task, ours, theirs):
    """Return whether the judge passes Mixtral's reply, and whether it could be read."""
    earlier = [("user", ours["earlier_input"]), ("assistant", ours["earlier_output"])]
    turns = [*earlier, ("user", ours["input"])]
    messages = [{"role": role, "content": text} for role, text in turns if text]
    kept = STORES / f"prose-{ours['id']}.json"
    calls = Calls(Account(), ours["id"], json.loads(kept.read_text()) if kept.exists() else {})
    passed = loop.blocking(
        task.judge.is_as_good({}, messages, ours["output"], theirs["output"], calls)
    )
    kept.write_text(json.dumps(calls.results))
    return passed, all(is_read for _, is_read, _ in calls.readings)


def recorded_pairs():
    table = public_table("prose_mtbench").sort("id")
    pairs = list(zip(*(table.filter(step=step).to_dicts() for step in (0, 1)), strict=True))
    return [pairs[place] for place in np.random.default_rng(0).permutation(len(pairs))[:PAIRS]]


def judged():
    stages = [{"model": {"name": "360M", "base_url": LARGE}}] * 2
    task, pairs = confgen.Task(stage=stages, rule={"require": "as-good"}), recorded_pairs()
    is_good = np.array([ours["score"] >= theirs["score"] for ours, theirs in pairs])
    passed, is_read = np.array([verdict(task, *pair) for pair in pairs]).T
    loop.blocking(task.close())
    always = np.ones(len(pairs), bool)
    judges = {"SmolLM2-360M": (passed, is_read), "pass all": (always, always)}
    judges["fail all"] = ~always, always
    header = [f"judge, on {len(pairs)} pairs", "unreadable"]
    header += [f"passed, of {is_good.sum()} as good", f"passed, of {(~is_good).sum()} worse"]
    lines = [[*header, "agrees with the record"]]
    for name, (own, read) in judges.items():
        shares = ~read, own[is_good], own[~is_good], own == is_good
        lines.append([name, *(f"{share.mean():.2f}" for share in shares)])
    return markdown(lines)


def sections(docs):
    return {"prose-live": live(), "prose-judge": judged()}
