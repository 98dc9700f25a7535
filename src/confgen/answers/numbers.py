"""The final number of a reply: boxed, announced, or last."""

import re

from confgen.answers import numerals, replies, units
from confgen.answers.numerals import DIGIT, LONGEST, NUMBER, SIGNS, Number

_LEAD_IN = re.compile(
    r"(?i)(?:[\s:*_\"'~≈]|\$(?=[\s$a-z])|\\approx|approximately|about|exactly|roughly|therefore|thus"
    r"|negative(?= )|[a-z] ?=|[(\[]|,)*+"
)
_TRAILER = re.compile(r"(?i)[\s$.°*)\]]*+(?:[a-z]{2,}+[ .]?)*+")
_EQUALS = re.compile(rf"[\d\s.,(){SIGNS}x$]++=")
_SENTENCE = re.compile(r"\s*+(?:[^.\n]|\.(?=\S))*+")
_ASIDE = re.compile(r"(?<=\s)\([^()]*[A-Za-z]{2}[^()]*\)\W*$")
_CLAUSE_ENDS = re.compile(r"[,;:!?(\n]\D|\.\s| (?:because|since|as|which|so|but|and|then|if)\b")
_CIRCUMSTANCE = re.compile(
    r"\b(?:after|in|per|over|at|for|on|within|during|across|among|from|with|each|every|by|when)"
    r" (?:the |all )?\$?(?:[a-z] ?= ?)?$"
)
_BOUND = re.compile(r"(?i)(?:\b(?:at least|at most|up to)|(?:^|\bis |\bbe )(?:over|under|above)) $")
_ASKS_FOR_A_BOUND = re.compile(r"\b(?:needs?|must|requires?|should|ha(?:s|ve) to|can)\b")
_BOLD = re.compile(r"\*\*(?![\s*])([^*\n]{1,60}+)\*\*")
_LISTS = re.compile(r"[\s:*]*+1[.)] +[^\W\d]")
_NO_PART = re.compile(
    r"~~[^~\n]*+~~|(?<=[\w.\]]) ?\[\d{1,2}\](?=[.\[]|\s*$)"
    r"|(?i:[\n(][ *_]{0,4}(?:confidence|sources?)\b[^\n:]{0,12}:[^\n]{0,200}+\s*+$)"
)
_AFTERWORD = re.compile(
    r"(?i)\n[ *#_(]{0,6}(?:(?:double.)?check|verification|explanation|note|reason(?:ing)?)"
    r"[*_ ]{0,3}:"
)
_UNIT_AFTER_A_BOX = re.compile(rf"[ $)\]]{{0,4}}{units.PATTERN}")


def final_number(reply: str) -> Number | None:
    """
    >>> [str(final_number(one)) for one in ("So 2 + 3 = 5.", r"\\boxed{\\frac38}", "2 or 3")]
    ['5', '0.375', 'None']
    """
    if not DIGIT.search(reply):
        return None
    boxes, after = replies.boxed(reply)
    if boxes != []:
        return _boxed(boxes or [], after)
    if (rest := replies.announced(reply)) is None:
        return _unannounced(reply)
    if _LISTS.match(rest):
        return None
    start = numerals.plain(rest[: 3 * LONGEST])
    if found := NUMBER.match(start, _skipped(start)):
        first = _leading(found, rest)
        return first if not replies.retracts(rest) or first == _last(rest) else None
    sentence = _SENTENCE.match(rest)
    assert sentence is not None
    # "Answer:" may head the whole working, but "The answer is unknown" has no number.
    heading = ":" in rest[:3] or not reply.removesuffix(rest).endswith(("is", "be"))
    return _unannounced((rest if heading else sentence[0]).lstrip())


def whole_number(written: str) -> Number | None:
    """The number, if the text holds nothing else but a unit or "x ="."""
    if len(written) > 3 * LONGEST:
        return None
    plain = " ".join(numerals.plain(written).split())
    found = NUMBER.match(plain, _skipped(plain))
    if not found or not _TRAILER.fullmatch(plain, found.end()):
        return None
    lone_letter = len(found["unit"] or "") == 1 and found["unit"].isalpha()
    return None if lone_letter and not units.name(found) else numerals.read(found)


def is_circumstance(before: str) -> bool:
    """Whether what follows this text only says when or where, as in "18 eggs after 3 days"."""
    clause = _CLAUSE_ENDS.split(re.sub(r", (?=at|when)", " ", before[-LONGEST:]))[-1]
    return bool(_CIRCUMSTANCE.search(clause[-24:]) and DIGIT.search(clause))


def _boxed(boxes: list[str], after: str) -> Number | None:
    values = set(map(whole_number, boxes))
    number = values.pop() if len(values) == 1 else None
    if number and not number.unit and (unit := _UNIT_AFTER_A_BOX.match(numerals.plain(after[:40]))):
        return number._replace(unit=units.name(unit))
    return number


def _skipped(plain: str) -> int:
    """Where the number would stand, after a lead-in and any sum that leads to it."""
    at = 0
    while True:
        lead_in = _LEAD_IN.match(plain, at)
        assert lead_in is not None
        if not (equals := _EQUALS.match(plain, lead_in.end())):
            return lead_in.end()
        at = equals.end()


def _leading(found: re.Match[str], rest: str) -> Number | None:
    """The number that an announced answer begins with, unless its clause leads to another."""
    line = found.string
    end = found.end() if numerals.unit_of(found) or not found["unit"] else found.start("unit") - 1
    clause = _CLAUSE_ENDS.split(line[end:], 1)[0]
    other = NUMBER.search(clause) if DIGIT.search(clause) else None
    if other and not _CIRCUMSTANCE.search(clause, 0, other.start()):
        return _in_bold(rest.lstrip().partition("\n")[0])
    return numerals.read(found)


def _unannounced(reply: str) -> Number | None:
    reply = _NO_PART.sub("", reply) if _may_have_asides(reply) else reply
    first_line, more, rest = reply.partition("\n")
    if not more:
        return _last(reply)
    afterword = _AFTERWORD.search(reply, max(len(reply) - 4 * LONGEST, 0))
    if len(first_line) < 30 and (alone := whole_number(first_line)):
        explained = _AFTERWORD.match(f"\n{rest.lstrip()}") or not DIGIT.search(rest)
        kept = (explained and not replies.retracts(rest)) or alone == _last(rest)
        return alone if kept else None
    number = _last(reply)
    if afterword and "\n\n" not in reply[afterword.end() :].strip():
        return number if number == _last(reply[: afterword.start()]) else None
    return number


def _may_have_asides(reply: str) -> bool:
    return (
        "~~" in reply
        or reply.rstrip(" .\n")[-1:] == "]"
        or "onfidence" in reply
        or "ource" in reply
    )


def _in_bold(line: str) -> Number | None:
    bold = [one for one in _BOLD.finditer(line) if DIGIT.search(one[1])]
    if len(bold) != 1 or replies.disowns(line[: bold[0].start()]):
        return None
    return None if replies.retracts(line[bold[0].end() :]) else whole_number(bold[0][1])


def _last(reply: str) -> Number | None:
    digit = DIGIT.search(reply[::-1])
    if digit is None:
        return None
    end = len(reply) - digit.start()
    start = max(reply.rfind("\n", 0, end) + 1, end - LONGEST - 40)
    written = reply[start : end + 40].partition("\n")[0]
    line = numerals.plain(written)
    if "(" in line and (aside := _ASIDE.search(line)) and DIGIT.search(line, 0, aside.start()):
        line = line[: aside.start()]
    *earlier, found = [None, *NUMBER.finditer(line)]
    if found is None or DIGIT.search(line, found.end()):
        return None
    before, other = line[: found.start()], earlier[-1]
    if other and is_circumstance(before):
        return _in_bold(written)
    # In "2 hours 30 minutes", 30 is not the answer.
    if other and before[other.end() :].strip() in ("", "and") and numerals.unit_of(other):
        return None
    if _BOUND.search(before[-12:]) and not _ASKS_FOR_A_BOUND.search(before):
        return None
    return None if replies.disowns(before) else numerals.read(found)
