-- One row per locus, gene, and gene set of the run containing the gene.
-- A gene either overlaps the locus (`in_locus`), or is within the locus distance of its lead variant.
-- A gene in no set has one row, with a null `gene_set`.
-- `coefficient` and `folds` are null for a set that no fold selected.
WITH nearby_genes AS (
    SELECT
        loci.method, loci.trait, loci.run, loci.build, loci.chrom, loci.lead_pos, loci.status,
        genes.name AS gene,
        greatest(genes.first_base - loci.lead_pos, loci.lead_pos - genes.last_base, 0) AS distance,
        genes.first_base <= loci.last_pos AND loci.first_pos <= genes.last_base AS in_locus,
        genes.number,
        run_annotations.gene_sets
    FROM loci
    JOIN _annotations AS run_annotations USING (method, trait, run)
    JOIN _genes AS genes ON genes.id = run_annotations.genes AND genes.chrom = loci.chrom
    WHERE in_locus OR distance <= run_annotations.locus_distance
),
memberships AS (
    SELECT id AS gene_sets, name AS gene_set, unnest(genes) AS number FROM _gene_sets
),
selected_sets AS (
    SELECT method, trait, run, annotation AS gene_set, coefficient, folds FROM enrichment WHERE kind = 'gene set'
)
SELECT method, trait, run, build, chrom, lead_pos, status, gene, distance, in_locus, gene_set, coefficient, folds
FROM nearby_genes
LEFT JOIN memberships USING (gene_sets, number)
LEFT JOIN selected_sets USING (method, trait, run, gene_set)
