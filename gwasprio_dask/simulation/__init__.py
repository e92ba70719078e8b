"""Simulated studies with known causal variants."""
