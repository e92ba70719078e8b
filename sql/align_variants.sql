-- For each variant of `target`, the variant of `related` that is the same one. `site` is a position, or an rsID's number.
-- `orientation` is 1 if both have the same effect allele, -1 if they are swapped, 0 if alleles are unknown, and 2 for
-- an A/T or C/G variant, whose letters cannot distinguish a swap from the other strand.
WITH candidates AS (
    SELECT
        t.row AS target_row,
        r.row AS related_row,
        t.effect_allele = r.effect_allele AND t.other_allele = r.other_allele AS as_written,
        CASE
            WHEN t.effect_allele IS NULL OR t.other_allele IS NULL THEN 0
            WHEN r.effect_allele IS NULL OR r.other_allele IS NULL THEN 0
            WHEN as_written THEN 1
            WHEN t.effect_allele = r.other_allele AND t.other_allele = r.effect_allele THEN -1
            -- An indel's first base differs between the strands, so only single bases are complemented.
            WHEN strlen(t.effect_allele) > 1 OR strlen(t.other_allele) > 1 THEN NULL
            WHEN translate(t.effect_allele || t.other_allele, 'ACGT', 'TGCA') = r.effect_allele || r.other_allele THEN 1
            WHEN translate(t.effect_allele || t.other_allele, 'ACGT', 'TGCA') = r.other_allele || r.effect_allele THEN -1
        END AS direction,
        t.effect_allele || '/' || t.other_allele IN ('A/T', 'T/A', 'C/G', 'G/C') AS ambiguous
    FROM target AS t
    JOIN related AS r USING (site)
    WHERE direction IS NOT NULL
),
-- Few variants have more than one candidate: A/AT and AT/A may be an insertion and a deletion at one site.
conflicting_targets AS (SELECT target_row FROM candidates GROUP BY ALL HAVING count(*) > 1),
conflicting_related AS (SELECT related_row FROM candidates GROUP BY ALL HAVING count(*) > 1),
flagged AS (
    SELECT *, target_row IN (FROM conflicting_targets) OR related_row IN (FROM conflicting_related) AS conflicting
    FROM candidates
)
SELECT target_row, related_row, if(ambiguous AND direction != 0, 2, direction)::TINYINT AS orientation
FROM (
    FROM flagged WHERE NOT conflicting
    UNION ALL
    FROM flagged WHERE conflicting AND as_written QUALIFY count(*) OVER (PARTITION BY target_row) = 1
)
