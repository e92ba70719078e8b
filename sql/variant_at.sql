-- The results of the variants at $chrom:$pos, smallest p-value first.
FROM results
WHERE method = $method AND trait = $trait AND chrom = $chrom AND pos = $pos
ORDER BY neg_log10_p DESC
