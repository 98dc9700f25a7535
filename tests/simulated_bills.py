"""Simulated traffic through a real `confgen serve`, to a provider that keeps its own bill.

Nothing here reads the gateway's own figures. The large model has one answer for each request. The
small one has a favourite and a confidence: each of its samples is the favourite with that chance,
and the favourite is the large model's answer with that chance too.
"""

import asyncio
import json
import math
import os
import random
import re
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import aiohttp
from fake_provider import CHAT, MESSAGES, Provider, Reply, chat, failure

GAMMA, AT_ONCE = 0.95, 16
LABELS = ("billing", "delivery", "returns", "other")
INPUT_PRICE, OUTPUT_PRICE = 2, 10
"""The large model's, for a million tokens."""
SPELL = 250
"""How many requests an outage lasts, and the time between two."""


@dataclass(frozen=True)
class Traffic:
    reply: str = "label"
    """Or "prose", "json" or "tool"."""
    price: float = 0.1
    """The small model's, as a share of the large one's."""
    is_useless: bool = False
    """Whether the small model only guesses, as confidently as ever."""
    path: str = CHAT
    task: str = ""
    """Further lines of the task file."""
    is_priced: bool = True
    applications: int = 1
    outages: str = ""
    """The small model fails in "spells", or "at random"."""
    vote: int = 0
    temperature: float | None = None

    def task_file(self):
        text = f"prompt.passthrough = true\n{self.task}\n"
        if self.vote:
            return f'{text}budget = {self.vote}\nmodel.name = "large"\n'
        for name, share in ("small", self.price), ("large", 1):
            price = f"{{ input = {share * INPUT_PRICE}, output = {share * OUTPUT_PRICE} }}"
            text += f'[[stage]]\nmodel.name = "{name}"\n' + f"price = {price}\n" * self.is_priced
        return text

    def request(self, number):
        body = {"model": "large", "messages": [{"role": "user", "content": f"Ticket {number}"}]}
        if self.applications > 1:
            system = f"You are application {number % self.applications}."
            body["messages"].insert(0, {"role": "system", "content": system})
        if self.reply == "json":
            body["response_format"] = {"type": "json_object"}
        if self.reply == "tool":
            body["tools"] = [{"type": "function", "function": {"name": "route", "parameters": {}}}]
        if self.temperature is not None:
            body["temperature"] = self.temperature
        return body | ({"max_tokens": 1024} if self.path == MESSAGES else {})


CASCADES = {
    "a good cheap stage": Traffic(),
    "prose that never matches": Traffic("prose"),
    "JSON with a free-text reason": Traffic("json"),
    "the same, with `[answer] fields`": Traffic(
        "json", task='answer = { kind = "json", fields = ["category"] }'
    ),
    "tool calls, with no log-probabilities": Traffic("tool"),
    "Anthropic Messages": Traffic(path=MESSAGES),
    "a useless stage at half the price": Traffic(price=0.5, is_useless=True),
    "a useless stage at 90% of the price": Traffic(price=0.9, is_useless=True),
    "no prices in the task, a good stage": Traffic(is_priced=False),
    "no prices, a useless stage at 90%": Traffic(price=0.9, is_useless=True, is_priced=False),
    "30 applications, a good stage": Traffic(applications=30),
    "30 applications, a useless stage at half": Traffic(
        price=0.5, is_useless=True, applications=30
    ),
    "30 applications, no prices, useless at 90%": Traffic(
        price=0.9, is_useless=True, is_priced=False, applications=30
    ),
    "a good stage, down half the time": Traffic(outages="spells"),
    "a good stage, failing half its calls": Traffic(outages="at random"),
}
VOTES = {
    "a vote of 20 on prose": Traffic("prose", vote=20),
    "a vote of 20 at temperature 0": Traffic(vote=20, temperature=0),
}


class Books:
    """The provider's models and its bill. It charges for every reply but an error."""

    def __init__(self, traffic, seed):
        self.traffic, self.seed = traffic, seed
        self.bill, self.samples = 0, Counter()

    def script(self, request):
        number = int(request.body["messages"][-1]["content"].split()[1])
        answer, chance, reply = self.sample(
            request.model, number, self.samples[request.model, number]
        )
        self.samples[request.model, number] += 1
        self.bill += self.cost(request.model, reply)
        if self.traffic.reply != "json" or not request.wants_logprobs:
            return reply
        # The words of the reason are far less likely than the category.
        body, rng = chat(request, [reply], "0"), random.Random(reply.text)
        for token in body["choices"][0]["logprobs"]["content"]:
            token["logprob"] = math.log(chance) if answer in token["token"] else -rng.expovariate(1)
        return Reply(body=body)

    def sample(self, model, number, draw):
        """Return an answer, its chance, and the reply that has it."""
        traffic = self.traffic
        shared = random.Random(f"{self.seed} {number}")
        own = random.Random(f"{self.seed} {number} {model} {draw}")
        answer, chance = shared.choice(LABELS), 1
        input_tokens, confidence = shared.lognormvariate(6, 0.7), shared.betavariate(4, 0.4)
        if model == "small":
            is_out = {"spells": number // SPELL % 2, "at random": own.random() < 0.5}
            if is_out.get(traffic.outages):
                return None, 1, failure(503)
            if traffic.is_useless:
                answer = shared.choice(LABELS)
            elif shared.random() > confidence:
                answer = shared.choice([label for label in LABELS if label != answer])
            chance = confidence
            if own.random() > confidence:
                answer = own.choice([label for label in LABELS if label != answer])
                chance = (1 - confidence) / (len(LABELS) - 1)
        prose = " ".join(f"word{own.randrange(1000)}" for _ in range(8))
        text = {
            "label": answer,
            "prose": prose,
            "json": json.dumps({"category": answer, "reason": prose}),
            "tool": None,
        }[traffic.reply]
        output_tokens = {"label": 2, "prose": 300}.get(traffic.reply, 40) * own.uniform(0.5, 1.5)
        reply = Reply(
            text,
            [("route", {"queue": answer})] * (traffic.reply == "tool"),
            logprob=-own.expovariate(1) if traffic.reply == "prose" else math.log(chance),
            input_tokens=round(input_tokens),
            output_tokens=round(output_tokens),
        )
        return answer, chance, reply

    def cost(self, model, reply):
        tokens = reply.input_tokens * INPUT_PRICE + reply.output_tokens * OUTPUT_PRICE
        return (reply.status == 200) * tokens * (self.traffic.price if model == "small" else 1)

    def compared(self, text, arguments):
        """Pick the part of a reply that the task compares."""
        return json.loads(text)["category"] if "fields" in self.traffic.task else text or arguments

    def first(self, model, number):
        """Return the cost of a model's first reply and its compared part; None if it fails."""
        if (reply := self.sample(model, number, 0)[2]).status != 200:
            return None
        arguments = reply.tool_calls and reply.tool_calls[0][1]
        return self.cost(model, reply), self.compared(reply.text, arguments)

    def received(self, reply):
        if "content" in reply:
            return reply["content"][0]["text"]
        message = reply["choices"][0]["message"]
        calls = message.get("tool_calls")
        arguments = calls and json.loads(calls[0]["function"]["arguments"])
        return self.compared(message["content"], arguments)


@dataclass(frozen=True)
class Bill:
    """Each bill is a multiple of that of calling the large model directly."""

    gateway: float
    mix: float
    """With the small model on a random share 1 − γ, which keeps γ whatever it answers."""
    best_mix: float
    """With the largest share that keeps γ, found with hindsight."""
    agreement: float
    calls: float
    """Samples for each request, however many of them came in one call."""


async def _send(url, traffic, count):
    replies, numbers = [None] * count, iter(range(count))

    async def client(session):
        for number in numbers:
            async with session.post(url, json=traffic.request(number)) as response:
                replies[number] = await response.json()

    async with aiohttp.ClientSession(raise_for_status=True) as session:
        await asyncio.gather(*(client(session) for _ in range(AT_ONCE)))
    return replies


def _served(traffic, count, upstream):
    env = os.environ | {"OPENAI_BASE_URL": upstream, "OPENAI_API_KEY": "none"}
    env |= {"ANTHROPIC_BASE_URL": upstream.removesuffix("/v1"), "ANTHROPIC_API_KEY": "none"}
    serve = [sys.executable, *f"-m confgen serve task.toml --gamma {GAMMA} --port 0".split()]
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w") as log:
        Path(folder, "task.toml").write_text(traffic.task_file())
        options = {"cwd": folder, "env": env, "stdout": subprocess.PIPE, "stderr": log}
        with subprocess.Popen(serve, text=True, **options) as gateway:
            try:
                address = re.search(r"http://[\d.:]+", gateway.stdout.readline())
                assert address, Path(log.name).read_text()
                return asyncio.run(_send(address[0] + traffic.path, traffic, count))
            finally:
                # An orderly end finishes the checks in flight, which belong on the bill.
                gateway.terminate()
                gateway.communicate()


def measure(traffic, count, seed=0):
    """Send so many requests through a gateway with an empty store and default settings."""
    books = Books(traffic, seed)
    with Provider(books.script, record=False).running() as provider:
        replies = _served(traffic, count, provider.url)
    direct = small = agreed = small_misses = 0
    for number, reply in enumerate(replies):
        cost, truth = books.first("large", number)
        small_cost, small_answer = books.first("small", number) or (cost, truth)
        direct, small = direct + cost, small + small_cost
        agreed += books.received(reply) == truth
        small_misses += small_answer != truth
    shares = 1 - GAMMA, min((1 - GAMMA) * count / max(small_misses, 1), 1)
    mixes = (1 - share * (1 - small / direct) for share in shares)
    return Bill(books.bill / direct, *mixes, agreed / count, books.samples.total() / count)
