-- A row is an equivalence class: the gene sets that its variants belong to, and the segments that it covers.
-- A segment runs from its first base to the next segment of the chromosome. No gene's window starts or ends inside one.
WITH windows AS (
    SELECT
        gene,
        chrom,
        greatest(first_base - if(strand = '-', $downstream, $upstream), 1) AS first_base,
        last_base + if(strand = '-', $upstream, $downstream) + 1 AS end_exclusive,
        gene_sets
    FROM genes
    JOIN (SELECT gene, list(gene_set) AS gene_sets FROM memberships GROUP BY gene) USING (gene)
),
segments AS (
    SELECT chrom, first_base::INTEGER AS first_base, row_number() OVER (ORDER BY chrom, first_base) AS segment
    FROM (
        SELECT chrom, first_base FROM windows
        UNION SELECT chrom, end_exclusive FROM windows
        UNION SELECT unnest($chromosomes), 1
    )
),
-- A window covers a run of consecutive segments, so two equality joins replace a range join.
segment_genes AS (
    SELECT unnest(range(first_segment.segment, end_segment.segment)) AS segment, gene
    FROM windows
    JOIN segments AS first_segment
        ON (first_segment.chrom, first_segment.first_base) = (windows.chrom, windows.first_base)
    JOIN segments AS end_segment
        ON (end_segment.chrom, end_segment.first_base) = (windows.chrom, windows.end_exclusive)
),
-- Dropping adjacent duplicates from a sorted list takes half the time of list_distinct.
segment_sets AS (
    SELECT segment, list_filter(sorted_sets, lambda gene_set, i: i = 1 OR gene_set <> sorted_sets[i - 1]) AS gene_sets
    FROM (
        SELECT segment, list_sort(flatten(list(gene_sets))) AS sorted_sets
        FROM segment_genes
        JOIN windows USING (gene)
        GROUP BY segment
    )
)
SELECT coalesce(gene_sets, []) AS gene_sets, list({chrom: chrom, first_base: first_base}) AS segments
FROM segments
LEFT JOIN segment_sets USING (segment)
GROUP BY 1
ORDER BY min(segment)
