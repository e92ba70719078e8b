"""Formatting of numbers, p-values and lists for messages, reports and plots."""

import math
from collections.abc import Sequence

_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_MAX_P_VALUE_DIGITS = 8


def to_scientific(neg_log10_p: float, digits: int = 2) -> tuple[str, int]:
    """Return the mantissa and the exponent of a p-value, including one that underflows a float."""
    exponent = -math.ceil(neg_log10_p)
    mantissa, carry = f"{10 ** (-exponent - neg_log10_p):.{digits - 1}e}".split("e")
    return mantissa, exponent + int(carry)


def format_p_value(neg_log10_p: float, threshold: float | None = None) -> str:
    """Format a p-value to two significant digits (5.0×10⁻⁸), or to as many as distinguish it from `threshold`."""
    digits = 2
    if threshold is not None:
        cutoff = -math.log10(threshold)
        precisions = range(digits, _MAX_P_VALUE_DIGITS + 1)
        digits = next((n for n in precisions if to_scientific(neg_log10_p, n) != to_scientific(cutoff, n)), digits)
    if neg_log10_p <= 3:
        return f"{10**-neg_log10_p:.{digits}g}"
    mantissa, exponent = to_scientific(neg_log10_p, digits)
    return f"{mantissa}×{format_power_of_ten(exponent)}"


def format_plain_p_value(neg_log10_p: float, digits: int = 2) -> str:
    """Format a p-value in machine-readable notation: 3.9e-2134."""
    if neg_log10_p <= 3:
        return f"{10**-neg_log10_p:.{digits}g}"
    mantissa, exponent = to_scientific(neg_log10_p, digits)
    return f"{mantissa}e{exponent:03}"


def format_threshold(p: float) -> str:
    """Format a p-value threshold with every digit that the user gave."""
    if p >= 1e-3:
        return f"{p:.12g}"
    mantissa, exponent = f"{p:.11e}".split("e")
    return f"{float(mantissa):.12g}×{format_power_of_ten(int(exponent))}"


def format_power_of_ten(exponent: int) -> str:
    return "10" + str(exponent).translate(_SUPERSCRIPTS)


def format_number(value: float) -> str:
    """Format `value` to at least three significant digits, with a Unicode minus sign."""
    return (f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}").replace("-", "−")


def format_count(count: int, singular: str, plural: str | None = None) -> str:
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


def get_base_name(location: str) -> str:
    """Return the last component of `location`, so that a shared report does not disclose directories."""
    return location.replace("\\", "/").rstrip("/").rpartition("/")[2]


def format_bases(length: int) -> str:
    return f"{length / 1e6:g} Mb" if length >= 1_000_000 else f"{length / 1e3:g} kb"


def format_list(names: Sequence[str]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else "".join(names)
