-- A row is a gene set with its genes. Sets of one name in several collections are merged.
-- Within a collection memberships are distinct already, and list_distinct is slow.
SELECT
    gene_set AS name,
    list_sort(CASE WHEN min(collection) = max(collection) THEN list(gene) ELSE list_distinct(list(gene)) END) AS genes
FROM members
GROUP BY gene_set
ORDER BY gene_set
