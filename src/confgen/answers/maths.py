"""Mathematical answers, compared by Math-Verify under a time limit that holds in any thread."""

import atexit
import contextlib
import importlib.util
import json
import re
import subprocess
import sys
import threading
from fractions import Fraction
from functools import lru_cache
from pathlib import Path
from typing import Any

from confgen.answers import numbers, replies, text
from confgen.errors import Error, needing

SECONDS = 5.0
"""For one comparison. After that, the two count as different."""
LONGEST = 1000
"""Characters in an expression."""

_TEXT = re.compile(
    r"\\(?:text\w{0,2}|mbox|math\w\w|operatorname|begin|end) ?\{[^{}]*+\}|\\[A-Za-z]++"
)
_PROSE = re.compile(r"[A-Za-z]{2} [A-Za-z]{2}|\b(?:is|are|so)\b", re.IGNORECASE)
_DELIMITER = re.compile(r"(?<!\\)\$|(?<!\\)\\[()\[\]]|^\*\*|\*\*(?=\.?$)")
_AS_LATEX = str.maketrans(
    {"∞": r"\infty ", "∪": r"\cup ", "∩": r"\cap ", "≤": r"\le ", "≥": r"\ge ", "π": r"\pi "}
    | {"−": "-", "×": r"\times ", "²": "^2", "³": "^3", "±": r"\pm "}
)
_MUST_AGREE = (re.compile(r"([A-Za-z]) ?=[^=]*$"), re.compile(r"\w+?_\{?(\d+)\}?$"))
"""The variable that is solved for, and the base that a number is written in."""
_UNSOLVED = re.compile(r"(?:-?\d+[a-z]|-?\d*[a-z](?:\^\d)? ?[-+][^=]+) ?=[^=a-z]*$")
_ENDS_IN_A_VARIABLE = re.compile(r"\d[A-Za-z](?:\^\d)?$")
_WORDS = re.compile(r"[a-z ]{2,}")
_BOLD_AT_THE_END = re.compile(r"\*\*([^*\n]{1,200}+)\*\*\.?\s*$")
_ROOT = re.compile(r"√(?:(\d++|[a-z])|\(([^()]*+)\))")
_SENTENCE = re.compile(r"[\s:]*+((?:[^.\n]|\.(?=\S))*+)")


class _Worker:
    """It ends itself when an expression takes too long, and is then started again."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[str] | None = None
        self._lock = threading.Lock()
        atexit.register(self._close)

    def ask(self, *request: str) -> Any:
        """The worker's reply; None if it ran out of time."""
        with self._lock:
            reply = ""
            try:
                process = self._process or self._start()
                assert process.stdin is not None
                assert process.stdout is not None
                print(json.dumps(request), file=process.stdin, flush=True)
                reply = process.stdout.readline()
            finally:
                if not reply:  # Also after Ctrl-C, or the next request would get this one's reply.
                    self._close()
        return json.loads(reply or "null")

    def _start(self) -> subprocess.Popen[str]:
        check_installed()
        script = Path(__file__).with_name("math_worker.py")
        self._process = process = subprocess.Popen(
            [sys.executable, "-P", script, str(SECONDS)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            start_new_session=True,  # Ctrl-C must not pass for a time-out, and so for a label of 0.
        )
        if not (process.stdout and process.stdout.readline()):
            raise Error("Math-Verify does not start. See why with: python -c 'import math_verify'")
        return process

    def _close(self) -> None:
        process, self._process = self._process, None
        if process:
            with contextlib.suppress(OSError), process:
                process.kill()


_WORKER = _Worker()


def check_installed() -> None:
    with needing("math"):
        if importlib.util.find_spec("math_verify") is None:
            raise ImportError("No module named 'math_verify'")


def final_expression(reply: str) -> str | None:
    """Boxed, announced, alone, or else the last that is set as LaTeX, or the last number."""
    if (boxes := replies.boxed(reply)[0]) != []:
        return bare(", ".join(boxes or ()))
    rest = replies.announced(reply)
    if rest is not None and replies.retracts(rest):
        return None
    sentence = _SENTENCE.match(rest or "")
    said = sentence[1] if rest is not None and sentence else reply.strip()
    if "\n" not in said and not _PROSE.search(_TEXT.sub("0", said)):
        return bare(said)
    last_line = said.rpartition("\n")[2][-LONGEST:]
    if (bold := _BOLD_AT_THE_END.search(last_line)) and not _PROSE.search(_TEXT.sub("0", bold[1])):
        return bare(bold[1])
    after = _DELIMITER.split(last_line)
    if len(after) > 3 and numbers.is_circumstance("".join(after[:-2])):
        return None
    if not re.search(r"\d", after[-1]):
        found = _WORKER.ask("extract", said[-LONGEST:]) if _DELIMITER.search(said) else None
        if found:
            return bare(found)
    number = numbers.final_number(reply)
    if number is None:
        return None
    return (
        rf"{number} \text{{{number.unit}}}"
        if number.unit and number.unit.isalpha()
        else str(number)
    )


def bare(written: str) -> str | None:
    """An expression without its delimiters."""
    written = _ROOT.sub(r"\\sqrt{\1\2}", written)
    plain = _DELIMITER.sub("", written.translate(_AS_LATEX)).strip().removesuffix(".").strip()
    return plain if 0 < len(plain) <= LONGEST else None


@lru_cache(maxsize=65536)
def same(gold: str, answer: str) -> bool:
    """Math-Verify's verdict, unless it would overlook a difference."""
    if gold == answer:
        return True
    for part in _MUST_AGREE:
        ours, theirs = part.match(gold), part.match(answer)
        if ours and theirs and ours[1] != theirs[1]:
            return False
    if ("=" in gold) != ("=" in answer) and any(map(_UNSOLVED.match, (gold, answer))):
        return False
    if _differ_in_notation(gold, answer):
        return False
    one, other = numbers.whole_number(gold), numbers.whole_number(answer)
    if one and other and not any(map(_ENDS_IN_A_VARIABLE.search, (gold, answer))):
        if one.unit and other.unit and one.unit != other.unit:
            return False
        # It rounds to six places, which suits 0.333333 and 1/3, but not two decimals.
        rounded = ("." in gold) != ("." in answer) and ("%" in gold) == ("%" in answer)
        if one.value == other.value or not rounded or abs(one.value) < Fraction(1, 1000):
            return one.value == other.value
    words = [text.key(one) for one in (gold, answer)]
    if all(map(_WORDS.fullmatch, words)) and min(map(len, words[0].split())) > 1:
        return words[0] == words[1]
    return bool(_WORKER.ask("same", gold, answer))


def _differ_in_notation(*expressions: str) -> bool:
    """Math-Verify reads R as r, f' as f, and a pair as a set."""
    one, other = (_TEXT.sub(" ", one.replace(r"\prime", "'")) for one in expressions)
    ours, theirs = (
        set(re.findall(r"(?<![A-Za-z])[A-Za-z]'*(?![A-Za-z])", e)) for e in (one, other)
    )
    if (
        ours != theirs
        and len({tuple(sorted(n[0].lower() for n in e)) for e in (ours, theirs)}) == 1
    ):
        return True
    return any(re.match(r" ?\\\{", e) for e in (one, other)) and any(
        re.fullmatch(r" ?\([^()]*\)", e) for e in (one, other)
    )
