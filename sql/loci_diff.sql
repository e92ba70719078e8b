-- One row per locus that one of two runs calls, and that has no call of the other run within $distance.
WITH called AS (
    SELECT 'removed' AS change, * FROM older WHERE status IN ('gained', 'kept', 'promoted', 'unmoved')
    UNION ALL BY NAME
    SELECT 'added' AS change, * FROM newer WHERE status IN ('gained', 'kept', 'promoted', 'unmoved')
)
FROM called AS locus
WHERE NOT EXISTS (
    FROM called AS other
    WHERE other.change <> locus.change
        AND other.chrom = locus.chrom
        AND other.first_pos <= locus.last_pos::BIGINT + $distance
        AND locus.first_pos <= other.last_pos::BIGINT + $distance
)
