-- One row per trait and gene with variants. The lake also stores the other genes, which can still be candidates.
SELECT * FROM _stored_genes WHERE variant_count > 0
