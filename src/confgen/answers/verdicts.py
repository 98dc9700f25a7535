"""What a model says about an answer: a verdict, or how confident it is."""

import math
import re
import unicodedata
from collections.abc import Mapping

from confgen.answers import replies, structured, text

_VERDICTS = {"yes": 1.0, "true": 1.0, "correct": 1.0, "no": 0.0, "false": 0.0, "incorrect": 0.0}
_WORD = rf"({'|'.join(_VERDICTS)})"
_ENDS = r"(?= ?(?:[.,;:!()\n\u2013\u2014]|- |$)| because\b)"
_MARKUP = re.compile(r"\\(?:boxed|text(?:bf)?)\{|[*_`\"'#${}\[\]✅❌✔\ufe0f]|</\w+>")
_IN_A_SENTENCE = re.compile(r"(?:the (?:proposed|given) answer is |it is )?(in|not )?correct[.!]?")
_DECLARED = re.compile(
    r"(?:(?:verdict|judge?ment|decision|conclusion|grade|result|(?<!correct )(?<!proposed )answer)"
    rf"(?: is:?| ?[:=>])|\bso,?|\btherefore,?|\bthus,?)\s{{1,9}}?{_WORD}{_ENDS}|<\w+>{_WORD}$"
)
_OPENS = re.compile(rf"{_WORD}{_ENDS}")
_CLOSES = re.compile(rf"(?:\n|[.!?:] )\s{{0,9}}{_WORD}[.!]?$")
_AFTER_A_COLON = re.compile(rf": {_WORD}\b")
_ALONE = re.compile(rf"\b(yes|no|incorrect){_ENDS}")
_HEDGES = re.compile(
    r"\b(?:but|however|although|though|wait|actually|maybe|perhaps|partly|partially|unless|if"
    r"|unsure|unclear)\b"
)
_DENIES = re.compile(r"\b(?:not|wrong|differs?|disagrees?)\b|\b(?:doesn|isn|don)t\b")
_KEYS = ["final_verdict", "verdict", "judgement", "judgment", "decision", "correct", "is_correct"]
_KEYS += ["agrees", "grade", "result", "label", "answer"]

_FIGURE = r"(\d{1,9}(?:[.,]\d{1,20})?|\.\d{1,20})"
_SCALE = re.compile(
    r"(?:from|between|scale of|scale|\() ?[01](?:\.0)?%? ?(?:to|and|-) ?(100|10|5|1)(?:\.0)?\b%?"
)
_STATED = re.compile(
    rf"(?<![\w.,/]){_FIGURE}(?: ?(%|per ?cent)| ?(?:/|\(?out of|in) ?{_FIGURE})?(?![\w/]|[.,]\d)"
)
_DOUBTS = re.compile(
    r"\bnot\b|n't|^no\b|incorrect|wrong|less than|<|(?<!\w)-\.?\d|\d%? ?(?:-|to|or) ?\d|% of\b"
)


def verdict(reply: str) -> float | None:
    """A judge's final verdict as a label, or None if that is in doubt.

    >>> [verdict(one) for one in ("Yes at first. Verdict: No", '{"verdict": "yes"}', "Yes and no")]
    [0.0, 1.0, None]
    """
    said = replies.without_reasoning(reply)
    if "{" in said and (found := _in_json(said)):
        return found.pop() if len(found) == 1 else None
    plain = _MARKUP.sub("", said.lower().replace("\u2019", "")).strip()
    if declared := list(_DECLARED.finditer(plain)):
        return _unless_undone(declared[-1], plain)
    if sentence := _IN_A_SENTENCE.fullmatch(plain):
        return float(not sentence[1])
    if closing := _CLOSES.search(plain):
        # In a list of criteria, the last one's verdict is not that of the whole.
        listed = {_VERDICTS[word] for word in _AFTER_A_COLON.findall(plain)}
        return None if closing[0][0] == ":" and len(listed) > 1 else _VERDICTS[closing[1]]
    opening = _OPENS.match(plain)
    return _unless_undone(opening, plain) if opening else None


def _unless_undone(found: re.Match[str], plain: str) -> float | None:
    label, rest = _VERDICTS[found[1] or found[2]], plain[found.end() :]
    if any(_VERDICTS[word] != label for word in _ALONE.findall(rest)):
        return None
    return None if label and (_HEDGES.search(rest) or _DENIES.search(rest)) else label


def _in_json(reply: str) -> set[float | None]:
    try:
        given = {name.lower(): value for name, value in structured.json_value(reply).items()}
    except structured.UNREADABLE:
        return set()
    if not (named := [name for name in _KEYS if name in given]):
        return {None}
    words = [str(given[name]).strip(" .").lower() for name in named]
    labels = [(_VERDICTS | {"1": 1.0, "0": 0.0}).get(word) for word in words]
    # The others may be about something else, such as the answer that was judged.
    return {labels[0]} if "verdict" in named[0] else set(labels) - {None} or {None}


def confidence(reply: str) -> float:
    """The stated chance of being right; 0 if there is none, or it could be read in two ways.

    >>> [confidence(one) for one in ("9/10", "1 percent", "0,7", "That 1648 is right: 95%", "1")]
    [0.9, 0.01, 0.7, 0.95, 0.0]
    """
    plain = unicodedata.normalize("NFKC", replies.without_reasoning(reply)).lower()
    plain = re.sub(r"[*_\\]", "", plain.replace("\u2013", "-").replace("\u2212", "-"))
    scale = _SCALE.search(plain)
    plain = _SCALE.sub(" ", plain)
    stated = _STATED.findall(plain)
    if _DOUBTS.search(plain):
        return 0.0
    shares = set()
    for figure, percent, whole in [one for one in stated if one[1] or one[2]] or stated:
        value = float(figure.replace(",", "."))
        if percent or whole or scale:
            out_of = (
                100 if percent else float((whole or (scale[1] if scale else "")).replace(",", ""))
            )
        else:
            out_of = 100 if value > 1 else 0 if figure == "1" else 1
        shares.add(round(value / out_of, 12) if out_of else math.inf)
    return shares.pop() if len(shares) == 1 and max(shares) <= 1 else 0.0


def chance_of_yes(first_tokens: Mapping[str, float]) -> float:
    """The probability of "yes" against "no"; 0 if some other token is likelier than the two."""
    mass, other = {"yes": 0.0, "no": 0.0}, 0.0
    for token, logprob in first_tokens.items():
        if (word := text.key(token.strip(" *_"))) in mass:
            mass[word] += math.exp(logprob)
        else:
            other = max(other, math.exp(logprob))
    either = mass["yes"] + mass["no"]
    return mass["yes"] / either if either > other else 0.0
