import math

import pytest

from gwasprio_dask.formatting import format_p_value, format_plain_p_value, format_threshold


@pytest.mark.parametrize(
    ("neg_log10_p", "expected"),
    [
        (0, "1"),
        (1.30103, "0.05"),
        (7.30103, "5.0×10⁻⁸"),
        (8, "1.0×10⁻⁸"),
        (8.0001, "1.0×10⁻⁸"),
        (2133.41, "3.9×10⁻²¹³⁴"),
    ],
)
def test_p_values_have_two_digits_at_any_magnitude(neg_log10_p, expected):
    assert format_p_value(neg_log10_p) == expected


def test_plain_p_values_are_machine_readable():
    assert [format_plain_p_value(value) for value in (0, 7.30103, 8.0001, 2133.41)] == [
        "1",
        "5.0e-08",
        "1.0e-08",
        "3.9e-2134",
    ]


@pytest.mark.parametrize(
    ("p", "expected"), [(5e-8, "5×10⁻⁸"), (1.25e-8, "1.25×10⁻⁸"), (1e-5, "1×10⁻⁵"), (0.0125, "0.0125")]
)
def test_threshold_is_never_rounded(p, expected):
    assert format_threshold(p) == expected


@pytest.mark.parametrize(
    ("p", "threshold", "expected"),
    [
        (4.96e-8, None, "5.0×10⁻⁸"),
        (4.96e-8, 5e-8, "4.96×10⁻⁸"),
        (5.004e-8, 5e-8, "5.004×10⁻⁸"),
        (9.98e-6, 1e-5, "9.98×10⁻⁶"),
        (5e-8, 5e-8, "5.0×10⁻⁸"),
        (4.2e-8, 5e-8, "4.2×10⁻⁸"),
        (0.0501, 0.05, "0.0501"),
    ],
)
def test_p_value_has_the_digits_that_distinguish_it_from_the_threshold(p, threshold, expected):
    assert format_p_value(-math.log10(p), threshold) == expected
