"""Gene tables, gene identifiers and gene sets."""
