"""Units, currencies and the words that scale a number."""

import re

SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "lakh": 10**5, "million": 10**6}
SCALES |= {"crore": 10**7, "billion": 10**9, "trillion": 10**12, "万": 10**4, "亿": 10**8}
CURRENCIES = "$€£¥₹"

_WORDS = (
    "$ dollar dollars usd, € euro euros eur, £ gbp, ¥ yen, ₹ rupee rupees, ¢ cent cents, 元 yuan, "
    "nm, mm millimeters millimetres, cm centimeters centimetres, m meter meters metre metres, "
    "km kilometer kilometers kilometre kilometres, inch inches, ft foot feet, yd yard yards, "
    "mi mile miles, acre acres, hectare hectares, mg milligrams, g gram grams, "
    "kg kilogram kilograms, lb lbs pound pounds, oz ounce ounces, ton tons tonnes, "
    "ml milliliters millilitres, l liter liters litre litres, gal gallon gallons, cup cups, "
    "pint pints, quart quarts, tsp teaspoon teaspoons, tbsp tablespoon tablespoons, "
    "ms milliseconds, s sec second seconds, min mins minute minutes, h hr hrs hour hours, "
    "day days, week weeks, month months, yr year years, mi/h mph, km/h kph, "
    "° degree degrees, rad radian radians, °c celsius, °f fahrenheit, K kelvin, "
    "hz, khz, mhz, ghz, cal calories, kcal, kwh, mol moles, ohm ohms, bit bits, byte bytes, "
    "J joule joules, kJ kilojoules, W watt watts, kW kilowatts, MW megawatts, V volt volts, "
    "A amps amperes, N newton newtons, a.m am, p.m pm, bc bce, ad ce, "
    "increase gain profit, decrease loss"
)
_SYMBOLS = "MJ mW GW mV kV mA kN Pa kPa MPa L:l kB KB:kB MB GB TB kb Kb:kb Mb Gb"
UNITS = {name: names.split()[0] for names in _WORDS.split(", ") for name in names.split()}
"""Each unit's usual name. Values in two of these are different answers; other words are ignored."""
UNITS |= {one.partition(":")[0]: one.rpartition(":")[2] for one in _SYMBOLS.split()}

PATTERN = (
    r"(?:(?P<shape>square|sq\.?|cubic) |degrees? (?=[CF](?:elsius|ahrenheit)?\b))?"
    r"(?P<unit>[€£¢元]|°(?: ?[CF]\b)?|[A-Za-z]++(?:\.m\b)?)(?P<raised>\^\{?-?\d\}?)?"
    r"(?P<slash>/[A-Za-z]++(?:\^\d)?)?"
)
_RATE = re.compile(r"(?:/| ?per | an? | each | every )([a-z]++)")


def name(found: re.Match[str], money: str | None = None) -> str | None:
    """The unit that `PATTERN` found, or else `money`, with what it is counted per."""
    if not (found["unit"] or money):
        return None
    word = (found["unit"] or "").replace(" ", "")
    # Case tells mW from MW, and "4M" is not four metres.
    unit = UNITS.get(word) or (UNITS.get(word.lower()) if len(word) > 1 else None)
    if word in ("C", "F") and "degree" in found[0]:
        unit = f"°{word.lower()}"
    if unit and found["raised"]:
        unit += found["raised"].replace("{", "").replace("}", "")
    elif unit and found["shape"]:
        unit += "^3" if found["shape"] == "cubic" else "^2"
    end = found.start("unit") - 1 if word and not unit else found.end()
    unit = f"{money} {unit}" if money and unit in ("increase", "decrease") else money or unit
    if unit and found["slash"]:
        return f"{unit}/{UNITS.get(found['slash'][1:], found['slash'][1:])}"
    per = _RATE.match(found.string, end) if unit else None
    return f"{unit}/{UNITS[per[1]]}" if per and per[1] in UNITS else unit


def agree(answer: str | None, reference: str | None) -> bool:
    """An answer may say more than a reference does, as "$18 per day" does for "$18"."""
    if answer is None or reference is None:
        return True
    return reference in (answer, answer[0] if answer[0] in CURRENCIES else None)
