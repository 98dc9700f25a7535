"""The final number of a reply: boxed, announced, or last. A part of an expression is no number."""

from __future__ import annotations

import re
import unicodedata
from fractions import Fraction
from typing import NamedTuple

from confgen.answers import replies

SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "lakh": 10**5, "million": 10**6}
SCALES |= {"crore": 10**7, "billion": 10**9, "trillion": 10**12, "万": 10**4, "亿": 10**8}
_UNITS = (
    "$ dollar dollars usd, € euro euros eur, £ gbp, ¥ yen, ₹ rupee rupees, ¢ cent cents, "
    "mm millimeters millimetres, cm centimeters centimetres, m meter meters metre metres, "
    "km kilometer kilometers kilometre kilometres, inch inches, ft foot feet, yd yard yards, "
    "mi mile miles, mg milligrams, g gram grams, kg kilogram kilograms, lb lbs, oz ounce ounces, "
    "ton tons tonnes, ml milliliters millilitres, l liter liters litre litres, gal gallon gallons, "
    "ms milliseconds, s sec second seconds, min mins minute minutes, h hr hrs hour hours, "
    "day days, week weeks, month months, yr year years, mph, km/h kph, m/s, °c celsius, "
    "°f fahrenheit, kb, mb, gb, tb, hz, khz, mhz, ghz, kw, kj, kcal, a.m am, p.m pm, bc bce, ad ce"
)
UNITS = {name: names.split()[0] for names in _UNITS.split(", ") for name in names.split()}
"""Each unit's usual name. Values in two of these are different answers; other words are ignored."""
_LONGEST = 120
"""Characters in a number, and the largest exponent."""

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
_NUMBER = re.compile(
    r"(?=[-+$€£¥₹\d.\\¼-¾⅐-⅞])"
    r"(?P<sign>[-+])?(?:(?P<money>[$€£¥₹]) ?(?P<inner>-)?)?(?:"
    r"(?:(?P<whole>\d++) ?)?(?:(?P<vulgar>[¼-¾⅐-⅞])"
    rf"|\\frac ?(?:\{{ ?(?P<top>-?{_DECIMAL}) ?\}}|(?P<digit>\d)) ?"
    rf"(?:\{{ ?(?P<bottom>-?{_DECIMAL}) ?\}}|(?P<under>\d))|(?<=\d )(?P<part>\d++/\d++))"
    rf"|(?P<plain>{_DECIMAL})(?: ?/ ?(?P<divisor>{_DECIMAL})"
    r"|(?:[eE]| ?(?:[×x*·]|\\times|\\cdot) ?10\^)(?P<tens>[-+]?\d++|\{[-+]?\d++\})"
    r"|\^(?P<power>-?\d++|\{-?\d++\}))?)"
    rf"(?:\$?(?P<percent> ?%| ?per ?cent\b)"
    rf"|(?P<scale>(?: ?(?i:{'|'.join(SCALES)})(?![a-z])){{1,2}}))?"
    r"(?: {0,2}(?P<unit>[€£¢]|°(?: ?[CF]\b)?|[A-Za-z]++(?:/[a-z]++|\.m\b)?)"
    r"(?P<raised>\^\{?-?\d\}?)?)?"
)
_DIGIT = re.compile(r"[\d¼-¾⅐-⅞]")
_SIGNS = r"-+*/^<>≤≥≠±√∛×÷·"
_PART_OF_MORE = re.compile(
    # Read backward from the number, so that the cost does not depend on what else is there.
    rf"[A-Za-z_{{}}\\\d]|[:,.]\d|\(?[{_SIGNS}](?<!\*)|\*\*?[\w)]| [{_SIGNS}](?![-=]|\w{{0,9}}/<)"
    r"| ?=[<>!]| ?[%&|] ?[\w)]| \*\*|\([a-z]| ?(?!xorppa|ot\\|worrathgir)[a-z]++\\| ,\$?\d"
    r"|(?i: (?:ton|naht (?:ssel|erom|rewef|retaerg)|fo toor|ro \S{0,12}\d\S{0,12}"
    r"|(?:dna|ot|sulp|sunim|semit|fo tuo|yb|revo) \$?\d++)\b)"
)
_GOES_ON = re.compile(
    rf"[\d^π√!]\d|[π√^]|[:,.]\d|\$? ?[{_SIGNS}] ?(?:[\d(\\$√π]|[a-z]\b)"
    r"| ?(?:[<>!=]=|//|\*\*|[=%&|]) ?[\w(]| ?\\[a-z]| ?[π√]|\(|, \$?\d"
    rf"|(?![-/](?:{'|'.join(map(re.escape, UNITS))})\b)[{_SIGNS}][a-z]| [{_SIGNS}] [a-z]"
    r"|,? (?:or|and|to) (?:maybe |perhaps )?-?\$?\d| (?:squared|cubed|factorial|pi|and a half)\b"
)
_NEGATIVE = re.compile(r"(?i) (?:evitagen|sunim)\b")
_ORDINAL = ("st", "nd", "rd", "th")
_LEAD_IN = re.compile(
    r"(?i)(?:[\s:*_\"'~≈]|\$(?=[\s$a-z])|\\approx|approximately|about|exactly|roughly|therefore|thus"
    r"|negative(?= )|[a-z] ?=|[(\[]|,)*+"
)
_TRAILER = re.compile(r"(?i)[\s$.°*)\]]*+(?:[a-z]{2,}+[ .]?)*+")
_EQUALS = re.compile(rf"[\d\s.,(){_SIGNS}x$]++=")
_SENTENCE = re.compile(r"\s*+(?:[^.\n]|\.(?=\S))*+")
_ASIDE = re.compile(r"(?<=\s)\([^()]*[A-Za-z]{2}[^()]*\)\W*$")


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


def final_number(reply: str) -> Number | None:
    """
    >>> [str(final_number(one)) for one in ("So 2 + 3 = 5.", r"\\boxed{\\frac38}", "2 or 3")]
    ['5', '0.375', 'None']
    """
    if (boxes := replies.boxed(reply)) != []:
        values = {whole_number(box) for box in boxes or ()}
        return values.pop() if len(values) == 1 else None
    if (rest := replies.announced(reply)) is None:
        return _last(reply)
    start = _plain(rest[: 3 * _LONGEST])
    if found := _NUMBER.match(start, _skipped(start)):
        first = _read(found, start)
        return first if not replies.retracts(rest) or first == _last(rest) else None
    sentence = _SENTENCE.match(rest)
    assert sentence is not None
    # "Answer:" may head the whole working, but "The answer is unknown" has no number.
    heading = ":" in rest[:3] or not reply.removesuffix(rest).endswith(("is", "be"))
    return _last(rest if heading else sentence[0])


def whole_number(written: str) -> Number | None:
    """The number, if the text holds nothing else but a unit or "x ="."""
    if len(written) > 3 * _LONGEST:
        return None
    plain = _plain(written)
    found = _NUMBER.match(plain, _skipped(plain))
    if not found or not _TRAILER.fullmatch(plain, found.end()):
        return None
    lone_letter = len(found["unit"] or "") == 1 and found["unit"].isalpha()
    return None if lone_letter and found["unit"] not in UNITS else _read(found, plain)


def _skipped(plain: str) -> int:
    """Where the number would stand, after a lead-in and any sum that leads to it."""
    at = 0
    while True:
        lead_in = _LEAD_IN.match(plain, at)
        assert lead_in is not None
        if not (equals := _EQUALS.match(plain, lead_in.end())):
            return lead_in.end()
        at = equals.end()


def _last(reply: str) -> Number | None:
    digit = _DIGIT.search(reply[::-1])
    if digit is None:
        return None
    end = len(reply) - digit.start()
    start = max(reply.rfind("\n", 0, end) + 1, end - _LONGEST - 40)
    line = _plain(reply[start : end + 40].partition("\n")[0])
    if "(" in line and (aside := _ASIDE.search(line)) and _DIGIT.search(line, 0, aside.start()):
        line = line[: aside.start()]
    *earlier, found = [None, *_NUMBER.finditer(line)]
    if found is None or _DIGIT.search(line, found.end()):
        return None
    before = earlier[-1]
    # In "2 hours 30 minutes", 30 is not the answer.
    if before and line[before.end() : found.start()].strip() in ("", "and") and _unit(before):
        return None
    return _read(found, line)


def _read(found: re.Match[str], plain: str) -> Number | None:
    start, end = found.span()
    backward = plain[max(start - 40, 0) : start][::-1]
    unit, word = _unit(found), found["unit"]
    if word and unit is None and word.isalpha():
        end = found.start("unit")
        if plain[end - 1] != " " and word not in _ORDINAL:
            return None
        end = len(plain[:end].rstrip())
    if (
        end - start > _LONGEST
        or _PART_OF_MORE.match(backward)
        or (found["sign"] and re.match(r" ?[\d)]", backward))
        or _GOES_ON.match(plain, end)
    ):
        return None
    try:
        value = _value(found)
    except (ZeroDivisionError, OverflowError):
        return None
    signs = (found["sign"] == "-") + bool(found["inner"]) + bool(_NEGATIVE.match(backward))
    return Number(-value if signs % 2 else value, unit)


def _unit(found: re.Match[str]) -> str | None:
    name = (found["unit"] or "").replace(" ", "")
    # "4M" is not four metres.
    unit = UNITS.get(name if len(name) == 1 else name.lower())
    if unit and found["raised"]:
        return unit + found["raised"].replace("{", "").replace("}", "")
    money: str | None = found["money"]
    in_tex = money == "$" and (unit or "$" in found.string[found.end("money") : found.end() + 1])
    return unit if in_tex else money or unit


def _value(found: re.Match[str]) -> Fraction:
    if found["plain"]:
        value = _decimal(found["plain"])
        if found["divisor"]:
            value /= _decimal(found["divisor"])
        elif exponent := found["tens"] or found["power"]:
            if abs(power := int(exponent.strip("{}"))) * len(found["plain"]) > 20 * _LONGEST:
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
    return value / 100 if found["percent"] else value


def _decimal(digits: str) -> Fraction:
    if digits.isdecimal():
        return Fraction(int(digits))
    comma = "." if digits.lstrip("-").startswith("0,") else ""
    return Fraction(digits.replace(",", comma).replace(" ", ""))


def _plain(written: str) -> str:
    """Without markup, and with one way to write each sign."""
    if not written.isascii():
        written = _RAISED.sub(lambda one: f"^{one[0].translate(_LOWERED)}", written)
        written = written.translate(_PLAIN)
    if "\\" in written or "{" in written:
        written = _TEX.sub(lambda one: _TEX_MEANS.get(one[0], ""), _TEX_TEXT.sub(r"\1", written))
    if "*" in written or "_" in written or "`" in written or "<" in written:
        written = _MARKUP.sub("", written)
    return written
