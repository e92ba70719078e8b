-- The results of the variants whose ID is $id, smallest p-value first.
FROM results
WHERE method = $method AND trait = $trait AND variant_id = $id
ORDER BY neg_log10_p DESC
