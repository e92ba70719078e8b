"""Writes a run as a sorted, gzipped table in the GWAS Catalog's format, GWAS-SSF, with its metadata file."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from datetime import date
from functools import cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import yaml
from isal import isal_zlib
from pyarrow import csv

from gwasprio_dask.features.variants import Study
from gwasprio_dask.formats.sumstats import get_sidecar_name
from gwasprio_dask.formats.tables import map_in_order
from gwasprio_dask.genome import CHROMOSOMES
from gwasprio_dask.lake.filesystems import stage_output_file
from gwasprio_dask.lake.manifests import RunManifest
from gwasprio_dask.lake.parquet import has_low_cardinality
from gwasprio_dask.lake.schemas import ALLELE_COLUMNS
from gwasprio_dask.lake.sql import FORMULA_PATTERN, FORMULA_REPLACEMENT
from gwasprio_dask.lake.store import Store

type Formatter = Callable[[pa.Array], pa.Array]

_EFFECT_COLUMNS = ("beta", "standard_error", "effect_allele_frequency")
_MANDATORY_COLUMNS = (*ALLELE_COLUMNS, *_EFFECT_COLUMNS)
_STUDY_COLUMNS = ("pos", *_MANDATORY_COLUMNS, "neg_log10_p", "variant_id", "z", "n", "info")
_RESULT_COLUMNS = ("prior", "posterior", "weight", "weighted_neg_log10_p")
# If a table has p_value, the GWAS Catalog's validator requires it as the eighth column.
_OUTPUT_COLUMNS = (
    *("chromosome", "base_pair_location", *_MANDATORY_COLUMNS, "p_value", "variant_id"),
    *("prior", "posterior", "weight", "weighted_p", "weighted_neg_log10_p"),
    *("neg_log_10_p_value", "z", "n", "info", "input_id"),
)
_Z_SCORE_COLUMN = "z-score"
_ASSUMED_COLUMN = "effect_allele_assumed"
_ASSUMED_NOTE = (
    " The effect allele is assumed: the input did not identify it, so the sign of every effect and z-score may be"
    " reversed."
)
_COMPRESSION_BATCH_ROWS = 4096  # the text of one batch fits in the CPU cache
_GZIP_WBITS_OFFSET = 16  # added to wbits, it selects the gzip container
_WINDOW_BITS = 10  # distant rows share digits only by chance, so a short window is faster and compresses better
_MAX_THREADS = 12  # beyond this, the single thread that reads, hashes and writes is the bottleneck
_CSV_OPTIONS = csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none", null_string="#NA")


def write_gwas_ssf(store: Store, manifest: RunManifest, location: str) -> None:
    """Write the table to `location`. Gzip members can be concatenated, so batches are encoded in parallel."""
    study, digest = Study(store, manifest.study), hashlib.md5(usedforsecurity=False)
    with stage_output_file(location) as path, path.open("wb") as file:
        for member in _iter_gzip_members(study, manifest):
            file.write(member)
            digest.update(member)
    name = location.rpartition("/")[2]
    with stage_output_file(get_sidecar_name(location)) as path:
        path.write_text(_format_metadata(study, manifest, name, digest.hexdigest()), encoding="utf-8")


def _select_output_columns(study: Study) -> list[str]:
    """Return the header. GWAS-SSF 1.1 takes `z-score` as the effect column of a study that has no effect size."""
    has_only_z = "z" in study.manifest.stored and "beta" not in study.manifest.stored
    names = [_Z_SCORE_COLUMN if name == "beta" and has_only_z else name for name in _OUTPUT_COLUMNS]
    return [*names, _ASSUMED_COLUMN] if study.manifest.effect_allele == "assumed" else names


def _iter_gzip_members(study: Study, manifest: RunManifest) -> Iterator[bytes]:
    names = _select_output_columns(study)
    yield _compress_member([("\t".join(names) + "\n").encode()])
    thread_count = min(pa.cpu_count(), _MAX_THREADS)
    yield from map_in_order(partial(_encode_batch, names), _iter_batches(study, manifest), thread_count)


def _iter_batches(study: Study, manifest: RunManifest) -> Iterator[tuple[str, pa.RecordBatch]]:
    """Yield (chromosome, batch). Results have the row order of the summary statistics, so no join is needed."""
    for chrom in manifest.variants:
        results, start = study.store.read_table(manifest.dataset.get_chromosome_key(chrom), _RESULT_COLUMNS), 0
        for stored in study.iter_row_groups(chrom, _STUDY_COLUMNS, encoded=ALLELE_COLUMNS):
            columns = [*stored.columns, *results.slice(start, len(stored)).columns]
            start += len(stored)
            yield from ((chrom, rows) for rows in pa.table(columns, [*_STUDY_COLUMNS, *_RESULT_COLUMNS]).to_batches())


def _encode_batch(names: list[str], chromosome_batch: tuple[str, pa.RecordBatch]) -> bytes:
    chrom, rows = chromosome_batch
    columns = {"chromosome": pa.repeat(str(CHROMOSOMES.index(chrom) + 1), len(rows)), "base_pair_location": rows["pos"]}
    columns |= _format_identifiers(rows["variant_id"])
    for source, formatters in _FORMATTERS.items():
        columns |= _format_column(rows[source], formatters)
    if _Z_SCORE_COLUMN in names:
        # The standard requires `standard_error` to be #NA beside a z-score.
        columns |= {_Z_SCORE_COLUMN: columns["z"], "standard_error": pa.nulls(len(rows), pa.string())}
    if _ASSUMED_COLUMN in names:
        columns[_ASSUMED_COLUMN] = pa.repeat("true", len(rows))
    table = pa.table({name: columns[name] for name in names})
    return _compress_member(map(_serialise_rows, table.to_batches(_COMPRESSION_BATCH_ROWS)))


def _format_column(values: pa.Array, formatters: dict[str, Formatter]) -> dict[str, pa.Array]:
    """Apply each of `formatters` to `values`. With few distinct values, formatting only those is much faster."""
    if not pa.types.is_dictionary(values.type) and not has_low_cardinality(values):
        return {name: formatter(values) for name, formatter in formatters.items()}
    encoded = values.dictionary_encode()
    distinct = {name: formatter(encoded.dictionary).cast(pa.string()) for name, formatter in formatters.items()}
    return {name: texts.take(encoded.indices) for name, texts in distinct.items()}


def _serialise_rows(rows: pa.RecordBatch) -> pa.Buffer:
    text = pa.BufferOutputStream()
    csv.write_csv(rows, text, _CSV_OPTIONS)
    return text.getvalue()


def _format_identifiers(ids: pa.Array) -> dict[str, pa.Array]:
    """GWAS-SSF allows only letters, digits and underscores in an id, so `input_id` keeps the original."""
    if pc.all(pc.ascii_is_alnum(ids), min_count=0).as_py():
        return {"variant_id": ids, "input_id": ids}
    without_colons = pc.replace_substring(ids, ":", "_")  # much faster than the regex, which then has few matches
    return {"variant_id": pc.replace_substring_regex(without_colons, r"\W", "_"), "input_id": _sanitise_text(ids)}


def _sanitise_text(cells: pa.Array) -> pa.Array:
    """Replace tabs, quotes and line breaks, which unquoted TSV cannot hold, and escape spreadsheet formulas."""
    return pc.replace_substring_regex(
        pc.replace_substring_regex(cells, '["\t\r\n]', "_"), FORMULA_PATTERN, FORMULA_REPLACEMENT
    )


def _round_to_float32(values: pa.Array) -> pa.Array:
    """Keep about seven significant digits. The fit is no more precise, and further digits slow the export."""
    return values.cast(pa.float32())


def _format_posteriors(posterior: pa.Array) -> pa.Array:
    """Keep all digits of posteriors above 0.5, because they rank the most significant variants."""
    is_high = pc.greater(posterior, 0.5)
    rounded = posterior.cast(pa.float32()).cast(pa.string())
    return pc.replace_with_mask(rounded, is_high, posterior.filter(is_high).cast(pa.string()))


def _format_p_values(neg_log10_p: pa.Array) -> pa.Array:
    """Format p with seven significant digits, from its logarithm so that 1e-400 does not underflow to 0."""
    values = neg_log10_p.fill_null(0).to_numpy().astype(float)
    exponent = np.ceil(values)
    digits = np.rint(10 ** (exponent - values + 6)).astype(np.int32)
    has_carry = digits == 10**7
    digits[has_carry], exponent = 10**6, exponent - has_carry
    prefixes, suffixes = _build_digit_tables()
    exponent_texts = pa.array(exponent.astype(np.int64), mask=np.asarray(neg_log10_p.is_null())).cast(pa.string())
    return pc.binary_join_element_wise(prefixes.take(digits // 1000), suffixes.take(digits % 1000), exponent_texts, "")


@cache
def _build_digit_tables() -> tuple[pa.Array, pa.Array]:
    """Return lookup tables for the first four and the last three digits of a mantissa."""
    return pa.array([f"{prefix / 1000:.3f}" for prefix in range(10_000)]), pa.array([f"{n:03}e-" for n in range(1000)])


# For each stored column, the columns that are written from it.
_FORMATTERS: dict[str, dict[str, Formatter]] = {
    **{name: {name: _sanitise_text} for name in ALLELE_COLUMNS},
    **{name: {name: lambda values: values} for name in (*_EFFECT_COLUMNS, "z")},
    "neg_log10_p": {
        "neg_log_10_p_value": lambda values: pc.abs(values.cast(pa.float64())),  # p = 1 gives 0, never -0
        "p_value": _format_p_values,
    },
    "n": {"n": lambda values: pc.round(values).cast(pa.int64())},
    # Some tools report an INFO above 1, which the validator rejects.
    "info": {"info": lambda values: pc.min_element_wise(values, pa.scalar(1, pa.float32()), skip_nulls=False)},
    "prior": {"prior": _round_to_float32},
    "posterior": {"posterior": _format_posteriors},
    "weight": {"weight": _round_to_float32},
    "weighted_neg_log10_p": {
        "weighted_neg_log10_p": lambda values: pc.round(values.cast(pa.float64()), 7),
        "weighted_p": _format_p_values,
    },
}


def _compress_member(contents: Iterable[bytes | pa.Buffer]) -> bytes:
    compressor = isal_zlib.compressobj(level=1, wbits=_GZIP_WBITS_OFFSET + _WINDOW_BITS)
    return b"".join([*map(compressor.compress, contents), compressor.flush()])


def _get_file_type(study: Study) -> str:
    """Return the earliest version of the standard whose mandatory columns the study has."""
    if _Z_SCORE_COLUMN in _select_output_columns(study):
        version, required = "1.1", {*ALLELE_COLUMNS, "effect_allele_frequency"}
    else:
        version, required = "1.0", set(_MANDATORY_COLUMNS)
    return f"GWAS-SSF v{version}" if required <= set(study.manifest.stored) else "pre-GWAS-SSF"


def _format_metadata(study: Study, manifest: RunManifest, name: str, md5: str) -> str:
    """Return the metadata as YAML. A submission to the Catalog must add the ancestry, technology and trait ontology."""
    fields = {
        "trait_description": [manifest.trait],
        "genome_assembly": manifest.build,
        "coordinate_system": "1-based",
        "data_file_name": name,
        "data_file_md5sum": md5,
        "file_type": _get_file_type(study),
        "is_harmonised": False,
        "is_sorted": True,
        "date_metadata_last_modified": date.fromisoformat(manifest.created[:10]),
        "author_notes": (
            f"p_value and neg_log_10_p_value are the study's own. prior, posterior, weight and the weighted p-values"
            f" are from the {manifest.method} method of gwasprio {manifest.versions['gwasprio_dask']}, run"
            f" {manifest.run}; do not give them to LD score regression, fine-mapping or a meta-analysis."
            f"{_ASSUMED_NOTE if study.manifest.effect_allele == 'assumed' else ''}"
        ),
    }
    return yaml.safe_dump(fields, sort_keys=False, allow_unicode=True)
