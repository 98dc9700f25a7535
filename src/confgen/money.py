"""Amounts of money, or of whatever a column of costs counts."""

import math


def amount(value: float, unit: str | None) -> str:
    """To three significant digits, or to the whole number."""
    digits = max(0, 2 - math.floor(math.log10(value))) if value > 0 else 0
    if unit == "USD":
        return f"${value:,.{2 if digits == 1 else digits}f}"
    return f"{value:,.{digits}f} {unit or ''}".rstrip()


def ratio(own: float, full: float) -> str:
    if own > full > 0:
        return f" ({own / full - 1:.1%} more, so it saves nothing)"
    if not 0 < own < full:
        return " (so it saves nothing)" if own >= full else ""
    return f" ({full / own:.{1 + (full < 1.1 * own)}f} times less)"
