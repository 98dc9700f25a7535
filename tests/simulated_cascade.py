"""A cascade of two functions that replay rows, and keep their own bill."""

import asyncio
import random
from dataclasses import dataclass, field

import confgen
from confgen import loop

PRICES = {"small": {"input": 0.15, "output": 0.6}, "large": {"input": 2.5, "output": 10}}


def simulated_rows(count=5000, seed=0):
    """The cheap model's log-probability, and whether it has the large one's answer."""
    rng = random.Random(seed)
    scores = [-rng.expovariate(4) for _ in range(count)]
    return [(score, rng.random() > min(-0.6 * score, 0.7)) for score in scores]


@dataclass
class Replay:
    rows: list
    prompt_tokens: int = 200
    cheap_tokens: int = 5
    bill: float = 0
    direct: float = 0
    """What one call of the large model for each request would have cost."""
    prices: dict = field(default_factory=lambda: PRICES)
    rng: random.Random = field(default_factory=lambda: random.Random(0))

    def task(self, **sections):
        async def small(messages):
            score, agrees = self.rows[int(messages[0]["content"])]
            return await self._billed("small", "a" if agrees else "b", self.cheap_tokens, score)

        async def large(messages):
            return await self._billed("large", "a", self._tokens(int(messages[0]["content"])))

        models = [
            {"function": own, "name": own.__name__, "price": self.prices[own.__name__]}
            for own in (small, large)
        ]
        stages = [{"model": model | {"concurrency": 100}} for model in models]
        return confgen.Task(stage=stages, **sections)

    def send(self, model, count, in_flight=16):
        """Send requests for rows drawn at random, and return their answers."""
        rows = iter(self.rng.choices(range(len(self.rows)), k=count))

        async def client():
            answers = []
            for row in rows:
                self.direct += self._cost("large", self._tokens(row))
                answers.append(await model.acall(str(row)))
            return answers

        async def clients():
            return await asyncio.gather(*(client() for _ in range(in_flight)))

        return [answer for own in loop.blocking(clients()) for answer in own]

    def _tokens(self, row):
        """The large model writes more than the cheap one, and most where that one is unsure."""
        return 20 + round(min(-self.rows[row][0], 2) * 60)

    def _cost(self, name, tokens):
        price = self.prices[name]
        return (self.prompt_tokens * price["input"] + tokens * price["output"]) / 1e6

    async def _billed(self, name, text, tokens, logprob=None):
        self.bill += self._cost(name, tokens)
        reply = confgen.Reply(text, logprob, tokens, prompt_tokens=self.prompt_tokens)
        await asyncio.sleep(0)
        return reply
