"""Locus calling from p-values."""
