"""Parses delimited text files. Chunks of complete lines are parsed independently, so threads can share a file."""

from gwasprio_dask.formats.text.dialect import read_lines, sniff_dialect
from gwasprio_dask.formats.text.numbers import (
    MISSING_VALUES,
    Column,
    count_rounded_integers,
    normalise_notation,
    to_float,
    to_integer,
)
from gwasprio_dask.formats.text.reader import Block, read_table

__all__ = [
    "MISSING_VALUES",
    "Block",
    "Column",
    "count_rounded_integers",
    "normalise_notation",
    "read_lines",
    "read_table",
    "sniff_dialect",
    "to_float",
    "to_integer",
]
