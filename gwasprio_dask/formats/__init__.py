"""Readers of summary statistics, genes, gene sets and tracks. They take local paths and do not use the lake."""
