"""Answers as text: the same apart from case, spacing, markup, accents and sentence punctuation."""

import re
import unicodedata
from functools import lru_cache
from operator import itemgetter

_FOLDED = {
    code: plain
    for code in (*range(0xC0, 0x250), *range(0x1E00, 0x1F00))
    if (plain := unicodedata.normalize("NFD", chr(code))[0]).isascii()
} | str.maketrans(
    dict(zip("øłđħı", "oldhi", strict=True))
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-")
    | dict.fromkeys("\u2018\u2019\u02bc\u2032", "'")
    | dict.fromkeys("“”„«»「」『』《》", '"')
    | dict.fromkeys("。।،、؛؟¿¡", " ")
    | dict.fromkeys("\u00ad\u200b\u200e\u200f\ufeff\ufe0f", "")
    | {"æ": "ae", "œ": "oe", "\u2044": "/"}
)
_ACCENT_ALONE = re.compile("\u00b4")
# Unicode's own folding would turn 2⁵ into 25, and 4¾ into 43/4.
_RAISED = re.compile("[⁰¹²³⁴-⁹⁺⁻ⁿ]+")
_BESIDE_A_DIGIT = re.compile(r"(?<=\d)(?:([₀-₉])|([¼-¾⅐-⅞]))")

# Patterns begin with a plain character, which is found far sooner than a look behind is tried.
_EMPHASES = {
    mark: re.compile(
        rf"[{mark}](?<![a-z0-9*_)\]].)([{mark}]{{0,2}})(?![\s*_])([^*_\n]*+)(?<!\s)\1[{mark}]"
        r"(?![a-z0-9*_])"
    )
    for mark in "*_"
}
_WRAPPERS = [
    ("\\", re.compile(r"\\(?:text(?:bf|it)?|math(?:bf|rm))\{([^{}]*+)\}")),
    ("\\", re.compile(r"\\(?:boxed|fbox)\{((?:[^{}]|\{[^{}]*+\})*+)\}")),
    ("\\", re.compile(r"\\[()\[\]]|\\([$%&_#*])")),
    ("$", re.compile(r"\$(?<![\w$]\$)\$?([^$\n]{1,200}+)\$\$?(?![\w$])")),
    ("</", re.compile(r"<(?:b|i|u|em|strong|code|p|answer)>([^<]*+)</[a-z]+>")),
    ("```", re.compile(r"```[a-z]*\n()")),
]
_LINE_MARK = re.compile(r"\n {0,8}(?:#{1,6} |• |[*-] (?=[^\W\d]{2}))")
_INITIALS = re.compile(r"(?<![\w.])[a-z]\.(?: ?[a-z]\.|[a-z]\b(?!'))+")
_ANY_INITIALS = re.compile(r"\.(?<![\w.]..)(?<=[a-z].) ?[a-z]\b")
_THOUSANDS = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:,\d{3})++(?!,?\d)")
_ZEROS = re.compile(r"(?<![\w.])(\d++)\.0++(?!\.?\d)|([$€£]\d++\.[1-9])0(?!\d)")
_BARE_POINT = re.compile(r"(?<![\w.)\]])(?=\.\d)")
_DIGIT = re.compile(r"\d")

UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u309f\u3400-\u9fff\uac00-\ud7af"
"""Scripts in which a word may begin at any character."""
_MARKS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0970-\u0dff"
_LETTER = rf"[^\W\d_{UNSPACED}\u30a1-\u30ff]"
TOKEN = re.compile(
    rf"(?:{_LETTER}++|[{_MARKS}]++)++(?:'{_LETTER}++)*+"
    r"|\d++(?:\.\d++)*+|[\u30a1-\u30fa\u30fc]++|[〇零一二三四五六七八九十百千万亿]++"
    r"""|[^\s.,;:!?'"`…—・-]"""
    # Punctuation that is an operator, a sign or a unit where it stands:
    r"|(?<![a-z]{2})-(?!(?<=[a-z\d]-)[a-z]{2})|-(?![a-z])|(?<=\d):(?=\d)|:(?=[=:()])|(?<=\d)!"
    r"""|!(?=[=(]|(?<![\w!]!)\w)|(?<=\d)['"](?![a-z])|(?<=\b[a-z])'++|(?<=\d)\.\.(?=\d)|—(?=\d)"""
    r"|(?<!\S)\.(?=[a-z]{2})"
)
_NOT_NOUNS = "and|or|is|plus|minus|times|major|minor|flat|sharp|positive|negative|to|then|level"
_ARTICLE = re.compile(rf"[\"']?(?:the (?=\w)|an (?=\w\w)|a (?!(?:{_NOT_NOUNS})\b)(?=[^\W\d]{{2}}))")
_BRACKETED = re.compile(r"\(([^()\[\],;]++)\)\.?|\[([^()\[\],;]++)\]\.?|([a-z])\)")
_QUOTED = re.compile(r"""(["'`])([^"'`]++)\1\.?""")


def folded(text: str) -> str:
    """The text in lower case, without accents or markup, and with its numbers in one form."""
    return _with_plain_numbers(_without_markup(text))


def words(text: str) -> list[str]:
    return key(text).split()


def key(text: str) -> str:
    """The words, numbers and symbols, without a leading article or brackets around the whole."""
    plain = _without_markup(text)
    if quoted := _QUOTED.fullmatch(plain):
        plain = quoted[2]
    if whole := _BRACKETED.fullmatch(plain):
        plain = whole[1] or whole[2] or whole[3]
    if article := _ARTICLE.match(plain):
        plain = plain[article.end() :]
    return " ".join(filter(None, map(_tokens, plain.split()))) or " ".join(text.split())


@lru_cache(maxsize=32768)
def _tokens(unspaced: str) -> str:
    if unspaced.isascii() and (unspaced.isalpha() or unspaced.isdigit()):
        return unspaced
    found = TOKEN.findall(_with_plain_numbers(unspaced))
    return " ".join([word.replace("'", "") or word for word in found] if "'" in unspaced else found)


def _without_markup(text: str) -> str:
    if text.isascii():
        text = text.lower()
    else:
        text = _RAISED.sub(r"^\g<0>", _ACCENT_ALONE.sub("'", text))
        text = _BESIDE_A_DIGIT.sub(lambda one: f"_{one[1]}" if one[1] else f" {one[2]}", text)
        text = unicodedata.normalize("NFKC", text.replace("İ", "i")).casefold().translate(_FOLDED)
    for sign, wrapper in _WRAPPERS:
        if sign in text:
            text = wrapper.sub(lambda found: found[1] or "", text)
    for mark in "*_*":
        if mark in text:
            text = _EMPHASES[mark].sub(itemgetter(2), text)
    text = _LINE_MARK.sub("\n", f"\n{text}").strip()
    if _ANY_INITIALS.search(text):
        text = _INITIALS.sub(lambda found: found[0].replace(".", "").replace(" ", ""), text)
    return text


def _with_plain_numbers(text: str) -> str:
    if "," in text:
        text = _THOUSANDS.sub(lambda found: found[0].replace(",", ""), text)
    if "." in text and _DIGIT.search(text):
        text = _ZEROS.sub(r"\1\2", _BARE_POINT.sub("0", text))
    return text
