"""Math-Verify in a process of its own, as a script: one JSON request a line, and one reply."""

import faulthandler
import json
import logging
import re
import sys
from dataclasses import replace
from functools import lru_cache
from typing import Any

from math_verify import LatexExtractionConfig, parse, verify


def extract(reply: str) -> str | None:
    """The final expression among those that the reply sets as LaTeX."""
    found = _parse(reply)
    return found[-1] if found and isinstance(found[-1], str) else None


def same(gold: str, answer: str) -> bool:
    parsed = (_parse(rf"\boxed{{{one}}}") for one in (gold, answer))
    # At its usual 15 digits, any two very small numbers are equal. Decimals have no more than that.
    digits = 15 if "." in gold + answer else 100
    return bool(verify(*parsed, numeric_precision=digits, timeout_seconds=None))


@lru_cache(maxsize=4096)
def _parse(latex: str) -> Any:
    usual = LatexExtractionConfig(boxed_match_priority=0)
    # It would drop the t of 2t as a unit.
    units = not re.search(r"(?<![A-Za-z{])(?<!\{ )[a-z](?:\^\d)?\}$", latex)
    config = [replace(usual, normalization_config=replace(usual.normalization_config, units=units))]
    return parse(latex, config, extraction_mode="first_match", parsing_timeout=None)


def main(seconds: float) -> None:
    logging.disable()
    replies, sys.stdout = sys.stdout, sys.stderr
    same(r"\frac{x}{2}", "0.5x")  # The parser's first use is slow, and is no expression's fault.
    print("true", file=replies, flush=True)
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        # Math-Verify's own alarm needs a Unix main thread, and cannot end arithmetic that is in C.
        faulthandler.dump_traceback_later(seconds, exit=True)
        result = extract(*arguments) if name == "extract" else same(*arguments)
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(result), file=replies, flush=True)


if __name__ == "__main__":
    main(float(sys.argv[1]))
