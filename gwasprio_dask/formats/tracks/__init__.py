"""Readers of functional tracks."""
