"""Assigns a role to each column of a summary-statistics file."""
