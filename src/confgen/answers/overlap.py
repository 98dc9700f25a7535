"""A reference within a longer answer: as a whole, or by token F1."""

import re
from collections import Counter
from functools import lru_cache

from confgen.answers import choices, text, units

_SIGNS = r"-+*/^<>≤≥≠±√×÷~\\"
_SCALES = "|".join(units.SCALES)
_DENIALS = frozenset(("not", "never", "isnt", "wasnt", "neither", "nor"))
_CHANGES_ANY = re.compile(
    r"(?:\b(?:not|never|isn't|wasn't|neither|nor) (?:in |at |from |by )?(?:the |an? )?|\bnon-"
    r"|(?<!\w)-|不是|\b(?:twen|thir|for|fif|six|seven|eigh|nine)ty-)$"
)
_CHANGES_A_NUMBER = re.compile(
    rf"(?:[{_SIGNS}][$€£¥]?[({{]?|[<>≤≥≠±√]=? |!= ?|[\d)] [{_SIGNS}] |\b[a-z] [{_SIGNS}] "
    r"|\d[:,]|[a-z\d]|(?:\}|\\[a-z]{2,6})\{"
    r"|\b(?:minus|negative|(?:less|more|fewer|greater) than) )$"
)
_ADDS_TO_ANY = re.compile(
    r"[+#♭♯]|(?<=\b[a-z])-(?!\w)|(?<=\bab)-(?!\w)|(?<=\b[a-g])[ -](flat|sharp)"
    r"| (?:is|was)(?: not|n't) (?:the|it|right|correct)\b"
    rf"|(?:(?<=\bone)|(?<=\btwo)|(?<=\bsix)|(?<=\bten)|(?<=\bthree)|(?<=\bfour)|(?<=\bfive))"
    rf" (?:{_SCALES})"
)
_ADDS_TO_A_NUMBER = re.compile(
    rf"[a-z%^]|[:,]\d| ?[{_SIGNS}] ?(?:[$€£]?\d|[a-z]\b)| \d{{3}}\b| \d+/\d"
    rf"| (?:%|per ?cent|{_SCALES})|[百千万亿]|(?<=^\d)[.)] (?=.*\n\d[.)] )|(?<=\n\d)[.)] \w"
)
_LEADS_IN = (
    r"(?:(?:it|that|the answer)(?: is|'s| was| could be| might be):? |answer: )?(?:either )?"
)
_OTHER = r"(?:maybe |perhaps |possibly )?\w+(?: \w+){0,2}"
_OFFERS_ANOTHER = re.compile(
    rf"(?s){_LEADS_IN}(?:\0(?:, {_OTHER})*,? or {_OTHER}"
    rf"|(?:{_OTHER}, )*{_OTHER},? or (?:maybe )?\0)[.?]?"
    r"|.*\beither (?:\0|.{1,30} or \0).*"
)
_ARTICLE_A = re.compile(r"(?<= )a(?= [a-z])(?! (?:is|was|and|or|in|deficiency|virus)\b)")
_ROMAN = re.compile("x{0,3}(?:ix|iv|v?i{0,3})")
_BRACKETS = frozenset("()[]")
_JOINERS = _BRACKETS | {"the"}


def contains(answer: str, reference: str) -> bool:
    """Whether the answer holds the reference, with nothing beside it that changes its meaning."""
    wanted = _words(reference)
    if wanted == _words(answer):
        return True
    if len(wanted) == 1 and len(wanted[0]) == 1 and "a" <= wanted[0] <= "z":
        return choices.named_letter(answer) == wanted[0].upper()
    if not any(map(str.isalnum, wanted)):
        return False
    if not any(map(str.isdigit, wanted)):
        wanted = tuple(word for word in wanted if word not in _JOINERS) or wanted
    plain, tokens, spans = _tokens(answer, wanted[-1] == "a", _JOINERS.isdisjoint(wanted))
    for at in (at for at, token in enumerate(tokens) if token.startswith(wanted[0])):
        found, (_, end) = (
            tokens[at : at + len(wanted)],
            spans[min(at + len(wanted), len(spans)) - 1],
        )
        if found != wanted and plain.endswith("'s", 0, end):
            found = (*found[:-1], found[-1][:-1])
        if found == wanted and _stands_alone(plain, spans[at][0], end, wanted):
            return True
    return False


def token_f1(answer: str, reference: str) -> float:
    """0 where a symbol or denial differs, or each has a number or letter that the other lacks."""
    ours, theirs = (Counter(_counted(one)) for one in (answer, reference))
    extra, lacking = ours - theirs, theirs - ours
    if any(map(_changes_meaning, extra + lacking)) or (
        any(map(_decides, extra)) and any(map(_decides, lacking))
    ):
        return 0.0
    return 2 * (ours & theirs).total() / max(ours.total() + theirs.total(), 1)


@lru_cache(maxsize=4096)
def _words(written: str) -> tuple[str, ...]:
    return tuple(text.words(written))


@lru_cache(maxsize=16)
def _tokens(
    answer: str, ends_in_a: bool, bare: bool
) -> tuple[str, tuple[str, ...], list[tuple[int, int]]]:
    # "Hepatitis, a disease" does not hold "Hepatitis A".
    plain = text.folded(_ARTICLE_A.sub("an", answer) if ends_in_a else answer)
    found = [one for one in text.TOKEN.finditer(plain) if not (bare and one[0] in _JOINERS)]
    words = tuple(one[0].replace("'", "") or one[0] for one in found)
    return plain, words, [one.span() for one in found]


def _stands_alone(plain: str, start: int, end: int, wanted: tuple[str, ...]) -> bool:
    before = plain[max(start - 20, 0) : start]
    return not (
        _CHANGES_ANY.search(before)
        or _ADDS_TO_ANY.match(plain, end)
        or _OFFERS_ANOTHER.fullmatch(
            f"{plain[max(start - 60, 0) : start]}\0{plain[end : end + 60]}"
        )
        or (_is_mathematical(wanted[0]) and _CHANGES_A_NUMBER.search(before))
        or (_is_mathematical(wanted[-1]) and _ADDS_TO_A_NUMBER.match(plain, end))
    )


def _counted(written: str) -> list[str]:
    words = _words(written)
    prose = not any(word[0].isdigit() for word in words)
    return [word for word in words if not (prose and word in _JOINERS)] or list(words)


def _changes_meaning(word: str) -> bool:
    is_symbol = len(word) == 1 and not word.isalnum() and word != "$"
    return is_symbol or word in units.SCALES or word in _DENIALS


def _is_mathematical(word: str) -> bool:
    return word[0].isdigit() or (len(word) == 1 and (word.isascii() or not word.isalpha()))


def _decides(word: str) -> bool:
    return _is_mathematical(word) or word in units.UNITS or bool(_ROMAN.fullmatch(word))
