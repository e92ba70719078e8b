-- A row aggregates the variants of one chromosome that share a class, a pattern of binary annotations and a
-- cross-validation block. It holds the sum of their ψ under the local FDR of each fold.
SELECT class, pattern, block, count(*) AS variants, sum(COLUMNS('psi_\d+'))
FROM variants
ASOF JOIN segments ON variants.pos >= segments.first_base
GROUP BY class, pattern, block
ORDER BY block, class, pattern
