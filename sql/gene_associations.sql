-- A row is a gene of one chromosome with a variant within $flank bases, and the terms of its Cauchy combination.
-- Joining on bins of 2^16 bases turns the range join into a hash join.
WITH windows AS (
    SELECT gene, greatest(first_base - $flank, 0) AS first_base, last_base + $flank AS last_base FROM genes
),
bins AS (
    SELECT *, unnest(range(first_base >> 16, (last_base >> 16) + 1))::INTEGER AS bin FROM windows
)
SELECT
    gene::INTEGER AS gene,
    count(*)::INTEGER AS variant_count,
    avg(cauchy_term) AS cauchy_mean,
    max(neg_log10_p) AS max_neg_log10_p
FROM variants
JOIN bins ON pos >> 16 = bin AND pos BETWEEN first_base AND last_base
GROUP BY gene
ORDER BY gene
