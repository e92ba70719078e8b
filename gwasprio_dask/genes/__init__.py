"""From variants to genes: gene-based tests, gene scores, enrichment tests and likely causal genes."""
