"""Arrow schemas of the lake's Parquet files. Partition keys are in the paths, not in the files."""

import pyarrow as pa

ALLELE_COLUMNS = ("effect_allele", "other_allele")
ASSUMED_ALLELE_COLUMN = "effect_allele_assumed"
"""Added by views and exports: true if the input did not identify the effect allele, so every sign may be reversed."""
_VARIANT_COLUMNS = {
    "pos": pa.int32(),
    "variant_id": pa.string(),
    "effect_allele": pa.string(),
    "other_allele": pa.string(),
}

SUMSTATS = pa.schema(
    _VARIANT_COLUMNS
    | {
        "beta": pa.float64(),
        "standard_error": pa.float64(),
        "effect_allele_frequency": pa.float64(),
        "neg_log10_p": pa.float64(),
        "flag": pa.string(),
        # The seven digits of float32 exceed the precision of these columns.
        "z": pa.float32(),
        "n": pa.float32(),
        "n_cases": pa.float32(),
        "info": pa.float32(),
        "minor_allele_frequency": pa.float32(),
        "original_chrom": pa.string(),
        "original_pos": pa.int32(),
    }
)
REJECTED = pa.schema({"file": pa.string(), "row": pa.int64(), "reason": pa.string(), "text": pa.string()})


RESULTS = pa.schema(
    _VARIANT_COLUMNS
    | dict.fromkeys(("neg_log10_p", "prior", "posterior", "weight", "weighted_p", "weighted_neg_log10_p"), pa.float64())
    | {"annotated": pa.bool_(), "mhc": pa.bool_(), "flag": pa.string()}
)
ENRICHMENT = pa.schema(
    {"annotation": pa.string(), "kind": pa.string(), "coefficient": pa.float64(), "folds": pa.int32()}
)


LOCI = pa.schema(
    {
        "chrom": pa.string(),
        "lead_pos": pa.int32(),
        "status": pa.string(),
        "first_pos": pa.int32(),
        "last_pos": pa.int32(),
        "lead_id": pa.string(),
        "neg_log10_p": pa.float64(),
        "weighted_neg_log10_p": pa.float64(),
        "weight": pa.float64(),
        "posterior": pa.float64(),
        "rank_by_posterior": pa.int32(),
        "rank_by_p": pa.int32(),
        "nearest_genes": pa.string(),
        "annotations": pa.string(),
        "mhc": pa.bool_(),
        "build": pa.string(),
        "effect_allele": pa.string(),
        "other_allele": pa.string(),
        "beta": pa.float64(),
        "standard_error": pa.float64(),
        "z": pa.float32(),
        "effect_allele_frequency": pa.float64(),
        "minor_allele_frequency": pa.float32(),
        "n": pa.float32(),
        "info": pa.float32(),
        "raw_lead_pos": pa.int32(),
        "raw_lead_neg_log10_p": pa.float64(),
        "q_value": pa.float64(),
        "reasons": pa.string(),
        "cautions": pa.string(),
        "neighbour_pos": pa.int32(),
        "corrected_z": pa.float32(),
        "missing_from_panel": pa.bool_(),
    }
)

# The thinned variants that plots draw.
POINTS = pa.schema(
    {
        "chrom": pa.string(),
        "pos": pa.int32(),
        "neg_log10_p": pa.float64(),
        "weighted_neg_log10_p": pa.float64(),
        "posterior": pa.float64(),
    }
)


# One row for each trait that was offered to a run as related evidence.
PAIRS = pa.schema(
    {
        "related": pa.string(),
        "matched": pa.int64(),
        "error_correlation": pa.float64(),
        "error_correlation_low": pa.float64(),
        "error_correlation_high": pa.float64(),
        "signed": pa.bool_(),
        "worth": pa.float64(),
        "used": pa.bool_(),
        "folds": pa.int32(),
        "why_not": pa.string(),
    }
)

# Every gene of the gene table, since one without variants can still be a candidate.
GENES = pa.schema(
    {
        "gene": pa.string(),
        "entrez": pa.string(),
        "ensembl": pa.string(),
        "chrom": pa.string(),
        "first_base": pa.int32(),
        "last_base": pa.int32(),
        "variant_count": pa.int32(),
        "neg_log10_p": pa.float64(),
        "significant": pa.bool_(),
        "gene_score": pa.float32(),
        "findings": pa.string(),
        "mhc": pa.bool_(),
    }
)
ENRICHMENT_TESTS = pa.schema(
    {
        "kind": pa.string(),
        "annotation": pa.string(),
        "effect": pa.float64(),
        "standard_error": pa.float64(),
        "neg_log10_p": pa.float64(),
        "q_value": pa.float64(),
        "gene_count": pa.int32(),
        "driving_genes": pa.string(),
        "representative": pa.string(),
    }
)
# Candidates and top genes depend only on a lead's position, so a trait stores them once for all its methods.
CANDIDATE_GENES = pa.schema(
    {
        "chrom": pa.string(),
        "lead_pos": pa.int32(),
        "gene": pa.string(),
        "first_base": pa.int32(),
        "last_base": pa.int32(),
        "distance": pa.int32(),
        "neg_log10_p": pa.float64(),
        "gene_score": pa.float32(),
        "probability": pa.float64(),
        "explanation": pa.string(),
    }
)
TOP_GENES = pa.schema({"top_gene": pa.string(), "top_gene_probability": pa.float64(), "top_gene_reason": pa.string()})
TOP_GENES_BY_LEAD = pa.schema([LOCI.field("chrom"), LOCI.field("lead_pos"), *TOP_GENES])


SCHEMAS_BY_TREE = {
    "sumstats": SUMSTATS,
    "rejected": REJECTED,
    "results": RESULTS,
    "loci": LOCI,
    "enrichment": ENRICHMENT,
    "genes": GENES,
    "enrichment_tests": ENRICHMENT_TESTS,
    "candidate_genes": CANDIDATE_GENES,
    "top_genes": TOP_GENES_BY_LEAD,
}
