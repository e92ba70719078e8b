"""The joint prior."""
