"""The option that a reply settles on."""

import re
import unicodedata

from confgen.answers import replies

_MARKUP = re.compile(r"\\(?:text(?:bf)?|math(?:bf|rm))\{|\\[()\[\]]|</?(?:answer|b)>|[*_`$\"{}]")
_WORDS_AFTER_A_LETTER = r"(?:is|was|and|or|because|since|as|seems|appears|which)\b"
# "A" and "I" are words too, and a letter with a sign is something else, such as C++.
_LETTER = (
    r"(?:\([A-Za-z]\)(?! ?[^\w\s.,:;)/&] ?(?:[\d(=]|\w\b)| [+*^=<>]"
    r"|[^\w\s.,:;]{1,2}\w)|\[[A-Za-z]\]"
    rf"|(?![AI] (?!{_WORDS_AFTER_A_LETTER})[a-z\d])"
    r"[A-Z](?![A-Za-z\d+#♭♯'\u2019=^-]| (?:flat|sharp)\b|\.[A-Za-z]"
    r"| [-+=<>] [A-Z\d]\b)|[a-z](?=[.)]?\s*$|\)))"
)
_OPTION = rf"(?i:(?:options?|choices?|letter) )?{_LETTER}"
_LEADING = re.compile(
    r"[\s:：]*+(?i:(?:therefore|thus|clearly|most likely|probably|both),? )?"
    rf"(?P<letters>{_OPTION}(?:(?:, and |, ?| and | ?& ?){_OPTION}){{0,25}}+)"
    rf"(?P<doubt>\)?,? ?(?:or|/) ?(?:maybe |possibly |perhaps )?{_OPTION}|\?)?"
)
_ONE = re.compile(r"(?<![A-Za-z])[A-Za-z](?![A-Za-z])")
_SETTLES = re.compile(
    r"(?i)\b(?:i(?:'ll|'d| will| would)? (?:choose|pick|select|go with)"
    r"|(?:correct|best|right|final) (?:option|choice)(?: is|:))"
)
_SETTLING_WORDS = ("choose", "pick", "select", "go with", "option", "choice")
_PRAISE = re.compile(r" is (?:the )?(?:correct|right|best)\b")
_IS_RIGHT = re.compile(rf"(?<!\w)({_OPTION}){_PRAISE.pattern}")
_HEADS_A_LINE = re.compile(r"(?m)^ {0,8}(?:- )?\(?([A-Z])(?:[.):](?![A-Za-z]\b)| - |$)")
_NAMED = re.compile(
    rf"ption (?<=[Oo]ption ){_LETTER}|hoice (?<=[Cc]hoice ){_LETTER}|\((?<!\w\()[A-Z]\)"
)
_ANOTHER = re.compile(r"[.)] (?<=(?<![\w.])[A-Z]..)\w")
_ANY = re.compile(rf"(?<![A-Za-z\d'\u2019./+-])(?![a-z]){_LETTER}")
_REJECTS = re.compile(r"incorrect|wrong| is(?: not|n't) (?:the|it|right|correct)\b")
_ALSO = re.compile(r"\b[A-Z]\)? (?:is|would be|could) also\b")
_BOLD = re.compile(r"\*\*\(?([A-Z])[.):] [^*\n]{1,200}+\*\*")
_IT_IS = re.compile(r"(?i:it(?:'s| is)) (?=\(?[A-Z]\)?[.!]?$)")
_DENIES = re.compile(r"(?i)\b(?:not|no|none|neither|incorrect|wrong|false|out|eliminate)\b|n't")


def final_choice(reply: str) -> str | None:
    """The option's letter, or letters such as "A, D" if it names several together.

    >>> [final_choice(one) for one in ("A is wrong. The answer is (c).", "A or B", "A cat")]
    ['C', None, None]
    """
    if (boxes := replies.boxed(reply)[0]) != []:
        return _leading(_plain(boxes[0])) if boxes and len(boxes) == 1 else None
    plain = _plain(reply)
    rests = [rest for rest in (replies.announced(plain), _settled(plain)) if rest is not None]
    if rests and (letters := _leading(rest := min(rests, key=len))):
        return None if replies.retracts(rest) or _ALSO.search(rest) else letters
    letters = _unannounced(plain) or _in_bold(reply)
    return letters if letters and not replies.retracts(plain[plain.rfind(letters[0]) :]) else None


def named_letter(reply: str) -> str | None:
    """`final_choice`, or else the only capital letter that stands alone, as in "It is in C"."""
    plain = _plain(reply)
    return final_choice(reply) or (None if _DENIES.search(plain) else _only(_ANY.findall(plain)))


def _unannounced(plain: str) -> str | None:
    last_line = plain[plain.rfind("\n") + 1 :]
    last_line = _IT_IS.sub("", last_line) if len(last_line) < 12 else last_line
    alone = _LEADING.match(last_line)
    heads = set(_HEADS_A_LINE.findall(plain))
    if (
        alone
        and not last_line[alone.end() :].strip(" .)!。")
        and (len(heads) < 2 or "\n\n" in plain)
    ):
        return _leading(last_line)
    if _PRAISE.search(plain) and (praised := _IS_RIGHT.findall(plain)):
        return _only(praised)
    first_line = plain.partition("\n")[0]
    is_headed = len(heads) == 1 and _HEADS_A_LINE.match(plain)
    if is_headed and not (_ANOTHER.search(plain, 3) or _NAMED.search(plain, 2)):
        return None if _REJECTS.search(first_line.lower()) else _leading(first_line)
    named = None if heads else _only(_NAMED.findall(plain))
    return None if named and _DENIES.search(plain) else named


def _in_bold(reply: str) -> str | None:
    bold = _BOLD.findall(reply) if "**" in reply else []
    return None if len(bold) != 1 or _DENIES.search(reply) else str(bold[0])


def _settled(plain: str) -> str | None:
    lower = plain.lower()
    if not any(word in lower for word in _SETTLING_WORDS):
        return None
    ends = [found.end() for found in _SETTLES.finditer(plain)]
    return plain[ends[-1] :] if ends else None


def _leading(rest: str) -> str | None:
    found = _LEADING.match(rest.lstrip(": \t\r\n").partition("\n")[0])
    if (
        not found
        or found["doubt"]
        or re.match(r" (?:is|are) (?:not|incorrect|wrong)", found.string[found.end() :])
    ):
        return None
    return ", ".join(sorted({letter.upper() for letter in _ONE.findall(found["letters"])}))


def _only(options: list[str]) -> str | None:
    letters = {_ONE.findall(option)[-1].upper() for option in options}
    return letters.pop() if len(letters) == 1 else None


def _plain(reply: str) -> str:
    return _MARKUP.sub(
        "", reply if reply.isascii() else unicodedata.normalize("NFKC", reply)
    ).strip()
