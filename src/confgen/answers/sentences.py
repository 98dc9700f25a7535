"""Splitting a text into sentences, such as the claims of a long answer."""

import re

import sentencex

_LIST_MARK = re.compile(r"[\s#*_]*+(?:\d{1,3}\. [*_]*+)?")
_CLOSES_EMPHASIS = re.compile(r"[*_]{1,3}(?=\s|$)")


def sentences(text: str) -> list[str]:
    """
    >>> sentences("**Prof. Example wrote it.** It is long.")
    ['**Prof. Example wrote it.**', 'It is long.']
    """
    found: list[str] = []
    for line in text.splitlines():
        mark = _LIST_MARK.match(line)
        start = mark.end() if mark else 0
        first, *others = sentencex.segment("en", line[start:]) or [""]
        found.append(line[:start] + first)
        for part in others:
            closing = None if found[-1][-1:].isspace() else _CLOSES_EMPHASIS.match(part)
            found[-1] += closing[0] if closing else ""
            found.append(part[closing.end() if closing else 0 :])
    return [sentence.strip() for sentence in found if sentence.strip()]
