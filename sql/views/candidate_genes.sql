-- One row per locus and gene near its lead. The lake stores the candidates of a lead once for all methods.
SELECT loci.method, loci.trait, loci.run, loci.status, candidates.* EXCLUDE (trait)
FROM loci
JOIN _stored_candidate_genes AS candidates USING (trait, chrom, lead_pos)
