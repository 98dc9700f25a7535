"""One number as it is written. A part of an expression, or a bound, is no number."""

import re
import unicodedata
from fractions import Fraction
from typing import NamedTuple

from confgen.answers import units
from confgen.answers.units import SCALES, UNITS

LONGEST = 120
"""Characters in a number, and the largest exponent."""
_SHORT_SCALES = {"k": 10**3, "m": 10**6, "mn": 10**6, "b": 10**9, "bn": 10**9}

_PLAIN = str.maketrans(
    dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-")
    | dict.fromkeys("\u00a0\u2009\u202f", " ")
    | {chr(code): chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)}
    | {"\u2044": "/", "℃": "°C", "℉": "°F"}
)
_LOWERED = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺", "0123456789-+")
_RAISED = re.compile("[⁰¹²³⁴-⁹⁺⁻]+")
_TEX_TEXT = re.compile(r"\\(?:text(?:bf|rm|it)?|math(?:bf|rm)|mbox) ?\{([^{}]*+)\}")
_TEX = re.compile(
    r"\\(?:!|left|right|displaystyle|[()\[\]]|(?<=\d\\),(?=\d{3})|(?=[$%]))|\\[,;: ]|\\[dt]frac"
    r"|\^\{(?:st|nd|rd|th)\}|\{,\}|\^\{?\\circ\}?"
)
_TEX_MEANS = {
    r"\dfrac": r"\frac",
    r"\tfrac": r"\frac",
    "{,}": ",",
    r"^\circ": "°",
    r"^{\circ}": "°",
}
_TEX_MEANS |= dict.fromkeys([r"\;", r"\:", "\\ "], " ")
_MARKUP = re.compile(r"(?<![\d)] )(?<![\d)])\*\*|\*\*(?! ?[\d(-])|__|`|</?(?:b|strong)>")

_DECIMAL = (
    r"(?:[1-9]\d{0,2}(?:(?:,\d{3})++|(?: \d{3})++|(?:,\d\d){1,8},\d{3})(?!\d)(?:\.\d++)?"
    r"|0,\d++|\d++(?:\.\d++)?|\.\d++)"
)
NUMBER = re.compile(
    r"(?=[-+$€£¥₹\d.\\¼-¾⅐-⅞])"
    r"(?P<sign>[-+])?(?:(?P<money>[$€£¥₹]) ?(?P<inner>-)?)?(?:"
    r"(?:(?P<whole>\d++) ?)?(?:(?P<vulgar>[¼-¾⅐-⅞])"
    rf"|\\frac ?(?:\{{ ?(?P<top>-?{_DECIMAL}) ?\}}|(?P<digit>\d)) ?"
    rf"(?:\{{ ?(?P<bottom>-?{_DECIMAL}) ?\}}|(?P<under>\d))|(?<=\d )(?P<part>\d++/\d++))"
    rf"|(?P<plain>{_DECIMAL})(?: ?/ ?(?P<divisor>{_DECIMAL})"
    r"|(?:[eE]| ?(?:[×x*·]|\\times|\\cdot) ?10\^)(?P<tens>[-+]?\d++|\{[-+]?\d++\})"
    r"|\^(?P<power>-?\d++|\{-?\d++\}))?)"
    rf"(?:\$?(?P<percent> ?%| ?per ?cent\b)"
    rf"|(?P<scale>(?: ?(?i:{'|'.join(SCALES)})(?![a-z])){{1,2}})"
    r"|(?(money)(?P<short>(?i:[kmb]|[mb]n))(?![\w$^])|(?!)))?"
    rf"(?: {{0,2}}{units.PATTERN})?"
)
DIGIT = re.compile(r"[\d¼-¾⅐-⅞]")
SIGNS = r"-+*/^<>≤≥≠±√∛×÷·"
_PART_OF_MORE = re.compile(
    # Read backward from the number, so that the cost does not depend on what else is there.
    rf"[A-Za-z_{{}}\\\d]|[:,.']\d|\(?[{SIGNS}](?<!\*)|\*\*?[\w)]| [{SIGNS}](?![-=]|\w{{0,9}}/<)"
    r"| ?=[<>!]| ?[%&|] ?[\w)]| \*\*|\([a-z]| ?(?!xorppa|ot\\|worrathgir)[a-z]++\\| ,\$?\d"
    r"|(?i: (?:ton|naht (?:ssel|erom|rewef|retaerg)|fo toor|(?:ro|redo|uo|o)\(? \S{0,12}\d\S{0,12}"
    r"|(?:dna|ot|sulp|sunim|semit|fo tuo|yb|revo|ni|redniamer) \$?\d++)\b)"
    r"| ?[或到至] ?\d| ?= ?([a-z]) (?:dna|ro) ,?\d\S{0,12} ?= ?\1"
)
_GOES_ON = re.compile(
    rf"[\d^π√!]\d|[π√^]|[:,.']\d|\.[\\(]\w|\$? ?[{SIGNS}] ?(?:[\d(\\$√π]|[a-z]\b)"
    r"| ?(?:[<>!=]=|//|\*\*|[=%&|]) ?[\w(]| ?\\[a-z]| ?[π√]|\(|, \$?\d"
    rf"|(?![-/](?:{'|'.join(map(re.escape, UNITS))})\b)[{SIGNS}][a-z]| [{SIGNS}] [a-z]"
    r"|,? \(?(?:or|oder|ou|o|and|to) (?:maybe |perhaps |possibly |[a-z] ?= ?)?-?\$?\d"
    r"| ?[或到至] ?\d| (?:out of|times|plus|minus|over|divided by|in|remainder|[rR]) ?\d"
    r"| (?:squared|cubed|factorial|pi|and a half|repeating|recurring|below zero|or (?:more|less)"
    r"|[kMB]|bn|mln|(?i:mio|mil|milli[oa][nr]\w*|mill[oó]n\w*)|(?:hundred|thousand|billion)s"
    r"|(?:third|fif|ten|hundred|thousand)(?:th)?s)\b"
)
_NEGATIVE = re.compile(r"(?i) (?:evitagen|sunim)\b|负")
_DIRECTIONS = ("increase", "decrease")
_ORDINAL = ("st", "nd", "rd", "th")


class Number(NamedTuple):
    value: Fraction
    unit: str | None = None

    def __str__(self) -> str:
        """A decimal if there is one, else a fraction."""
        top, bottom = self.value.as_integer_ratio()
        if bottom == 1 or 10 ** (places := bottom.bit_length()) % bottom:
            return str(self.value)
        digits = str(abs(top) * 10**places // bottom).rjust(places + 1, "0")
        return f"{'-' * (top < 0)}{digits[:-places]}.{digits[-places:].rstrip('0')}"


def read(found: re.Match[str]) -> Number | None:
    """The number that `NUMBER` found, unless what stands beside it changes its meaning."""
    line, (start, end) = found.string, found.span()
    backward = line[max(start - 40, 0) : start][::-1]
    unit, word = unit_of(found), found["unit"]
    if word and word.isalpha() and (not units.name(found) or (word.isupper() and len(word) == 1)):
        end = found.start("unit")
        if line[end - 1] != " " and word not in _ORDINAL:
            return None
        end = len(line[:end].rstrip())
    if (
        end - start > LONGEST
        or _PART_OF_MORE.match(backward)
        or (found["sign"] and re.match(r" ?[\d)]", backward))
        or _GOES_ON.match(line, end)
    ):
        return None
    try:
        value = _value(found)
    except (ZeroDivisionError, OverflowError):
        return None
    signs = (found["sign"] == "-") + bool(found["inner"]) + bool(_NEGATIVE.match(backward))
    return Number(-value if signs % 2 else value, unit)


def unit_of(found: re.Match[str]) -> str | None:
    money: str | None = found["money"]
    if money == "$" and "$" in found.string[found.end("money") : found.end() + 1]:
        money = None  # It opened TeX.
    own = units.name(found)
    return own if own and money == "$" and own not in _DIRECTIONS else units.name(found, money)


def _value(found: re.Match[str]) -> Fraction:
    if found["plain"]:
        value = _decimal(found["plain"])
        if found["divisor"]:
            value /= _decimal(found["divisor"])
        elif exponent := found["tens"] or found["power"]:
            if abs(power := int(exponent.strip("{}"))) * len(found["plain"]) > 20 * LONGEST:
                raise OverflowError
            value = value * Fraction(10) ** power if found["tens"] else value**power
    else:
        if found["vulgar"]:
            value = Fraction(unicodedata.numeric(found["vulgar"])).limit_denominator(10)
        elif found["part"]:
            value = Fraction(found["part"])
        else:
            top, bottom = found["top"] or found["digit"], found["bottom"] or found["under"]
            value = _decimal(top) / _decimal(bottom)
        value += int(found["whole"] or 0)
    if found["scale"]:
        for name in found["scale"].lower().replace("万", "万 ").split():
            value *= SCALES[name]
    value *= _SHORT_SCALES[found["short"].lower()] if found["short"] else 1
    return value / 100 if found["percent"] else value


def _decimal(digits: str) -> Fraction:
    if digits.isdecimal():
        return Fraction(int(digits))
    comma = "." if digits.lstrip("-").startswith("0,") else ""
    return Fraction(digits.replace(",", comma).replace(" ", ""))


def plain(written: str) -> str:
    """Without markup, and with one way to write each sign."""
    if not written.isascii():
        written = _RAISED.sub(lambda one: f"^{one[0].translate(_LOWERED)}", written)
        written = written.translate(_PLAIN)
    if "\\" in written or "{," in written or "^{" in written:
        written = _TEX.sub(lambda one: _TEX_MEANS.get(one[0], ""), _TEX_TEXT.sub(r"\1", written))
    if "*" in written or "_" in written or "`" in written or "<" in written:
        written = _MARKUP.sub("", written)
    return written
