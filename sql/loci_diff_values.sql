-- Each changed locus with its status in both runs, and both runs' values at its lead variant.
-- A status is null if that run has no locus within $distance; the values are null if it lacks the variant.
WITH all_loci AS (
    SELECT 'removed' AS change, * FROM older UNION ALL BY NAME SELECT 'added' AS change, * FROM newer
),
all_values AS (
    SELECT 'removed' AS change, * FROM older_values UNION ALL BY NAME SELECT 'added' AS change, * FROM newer_values
),
paired AS (
    SELECT
        locus.change, locus.chrom, locus.lead_pos, locus.lead_id, locus.nearest_genes, locus.status,
        {
            'neg_log10_p': locus.neg_log10_p, 'weighted_neg_log10_p': locus.weighted_neg_log10_p,
            'weight': locus.weight, 'posterior': locus.posterior
        } AS own,
        (
            SELECT arg_min(other.status, abs(other.lead_pos - locus.lead_pos))
            FROM all_loci AS other
            WHERE other.change <> locus.change
                AND other.chrom = locus.chrom
                AND other.first_pos <= locus.last_pos::BIGINT + $distance
                AND locus.first_pos <= other.last_pos::BIGINT + $distance
        ) AS other_status,
        (
            -- Of several variants at the position, the one with the lead's ID, or else with the smallest p-value.
            SELECT arg_max(
                {
                    'neg_log10_p': variant.neg_log10_p, 'weighted_neg_log10_p': variant.weighted_neg_log10_p,
                    'weight': variant.weight, 'posterior': variant.posterior
                },
                (variant.variant_id IS NOT DISTINCT FROM locus.lead_id, variant.neg_log10_p)
            )
            FROM all_values AS variant
            WHERE variant.change <> locus.change AND variant.chrom = locus.chrom AND variant.pos = locus.lead_pos
        ) AS other
    FROM changed AS locus
),
oriented AS (
    SELECT
        *,
        if(change = 'removed', status, other_status) AS older_status,
        if(change = 'added', status, other_status) AS newer_status,
        if(change = 'removed', own, other) AS old,
        if(change = 'added', own, other) AS new
    FROM paired
)
SELECT
    change, chrom, lead_pos, lead_id, nearest_genes, older_status, newer_status,
    old.neg_log10_p AS older_neg_log10_p, new.neg_log10_p AS newer_neg_log10_p,
    old.weighted_neg_log10_p AS older_weighted_neg_log10_p, new.weighted_neg_log10_p AS newer_weighted_neg_log10_p,
    old.weight AS older_weight, new.weight AS newer_weight,
    old.posterior AS older_posterior, new.posterior AS newer_posterior
FROM oriented
ORDER BY change, list_position($chromosomes, chrom), lead_pos
