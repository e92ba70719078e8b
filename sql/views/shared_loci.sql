-- One row per pair of significant loci of two traits that are within the locus distance, in the same build.
-- Each pair appears in both orders. `borrowed` is true if the two are not independent findings: either was gained
-- with evidence from the other trait, or from a third trait that the other's weights also used.
WITH significant AS (
    SELECT loci.*, run_annotations.locus_distance
    FROM loci
    JOIN _annotations AS run_annotations USING (method, trait, run)
    WHERE status IN ('kept', 'gained')
),
evidence AS (
    SELECT method, trait, list(related) AS traits FROM trait_pairs WHERE used GROUP BY ALL
)
SELECT
    locus.method, locus.build, locus.chrom,
    locus.trait, locus.lead_pos, locus.status, locus.z, locus.effect_allele, locus.effect_allele_assumed,
    locus.nearest_genes,
    other.trait AS other_trait,
    other.lead_pos AS other_lead_pos,
    other.status AS other_status,
    abs(locus.lead_pos - other.lead_pos) AS distance,
    coalesce(locus.status = 'gained'
        AND list_has_any(own_evidence.traits, list_append(other_evidence.traits, other.trait)), false)
    OR coalesce(other.status = 'gained'
        AND list_has_any(other_evidence.traits, list_append(own_evidence.traits, locus.trait)), false) AS borrowed
FROM significant AS locus
JOIN significant AS other
    ON (locus.method, locus.build, locus.chrom) = (other.method, other.build, other.chrom)
    AND locus.trait <> other.trait
    AND greatest(locus.first_pos - other.last_pos, other.first_pos - locus.last_pos)
        <= least(locus.locus_distance, other.locus_distance)
LEFT JOIN evidence AS own_evidence ON (own_evidence.method, own_evidence.trait) = (locus.method, locus.trait)
LEFT JOIN evidence AS other_evidence ON (other_evidence.method, other_evidence.trait) = (other.method, other.trait)
