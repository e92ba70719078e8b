-- A row is a locus and a gene within $reach bases of its lead. Joining on bins of 2^20 bases avoids a range join.
WITH bins AS (
    SELECT *, unnest(range(greatest(first_base - $reach, 0) >> 20, ((last_base + $reach) >> 20) + 1)) AS bin FROM genes
)
SELECT
    locus, leads.chrom, lead_pos, gene, first_base, last_base,
    greatest(first_base - lead_pos, lead_pos - last_base, 0) AS distance,
    neg_log10_p, gene_score, findings
FROM leads
JOIN bins ON leads.chrom = bins.chrom AND lead_pos >> 20 = bin
WHERE distance <= $reach
ORDER BY locus, distance, gene, first_base
