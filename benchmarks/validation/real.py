"""Whole real studies: their gain in loci, its replication in a disjoint sample, and a real pair of related traits."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import duckdb

from benchmarks.validation.harness import Workspace, count_statuses, format_markdown_table


@dataclass(frozen=True)
class RealStudy:
    file_stem: str
    z_column: str | None = None  # for a file that has several studies, and no N
    sample_size: int | None = None
    catalog_trait: str | None = None


STUDIES = {
    "Height": RealStudy("height_ukb_523k.GRCh37"),
    "Red cells": RealStudy("rbc_ukb_182k.GRCh37", catalog_trait="RBC"),
    "BMI, women": RealStudy("bmi_ukb_by_sex.GRCh37", "z_female", 193_570),
    "BMI, men": RealStudy("bmi_ukb_by_sex.GRCh37", "z_male", 166_413),
    "LDL cholesterol": RealStudy("ldl_ukb.GRCh37"),
    "Schizophrenia": RealStudy("scz_pgc3_100k.GRCh37", catalog_trait="schizophrenia"),
    "Coronary disease": RealStudy("cad_metabochip2013.GRCh37", catalog_trait="CAD"),
    "Dense windows": RealStudy("ukb_22_windows.GRCh37"),
    "Musculoskeletal": RealStudy("ukb_musculoskeletal_100k.GRCh38"),
    "Pregnancy": RealStudy("ukb_pregnancy_100k.GRCh38"),
}
DISJOINT_SAMPLES = {"BMI, women": "BMI, men", "BMI, men": "BMI, women"}
SCORES_FILE, CATALOG_FILE = "tracks/any_active.GRCh37.bed.gz", "loci/gwas_catalog_2023-11_traits.GRCh37.tsv.gz"
NOMINAL_LEVEL = 0.05
_REPLICATION_COLUMNS = ["status", "same_direction", "one_sided_p", "replicated"]


def list_jobs(_scale: float) -> list[tuple[Any, ...]]:
    return [(name,) for name in STUDIES]


def run_job(workspace: Workspace, name: str) -> dict[str, Any]:
    study = STUDIES[name]
    path, build = _prepare_study_file(workspace, study), study.file_stem.rpartition(".")[2]
    trait = workspace.run_study(path, build=build)
    manifest, weights = workspace.lake.manifest(trait), workspace.read_weights(trait)
    result = {
        "study": name,
        "variant_count": len(weights),
        "weight_range": [weights.min(), weights.max()],
        "intercept": manifest["calling"].get("ld_score_intercept"),
        "loci": _count_loci(workspace, trait),
        "frequency_only_loci": manifest["weights"].get("frequency_only_loci"),
    }
    if name in DISJOINT_SAMPLES:
        pair = study, STUDIES[DISJOINT_SAMPLES[name]]
        replication = workspace.lake.replicate(trait, _prepare_study_file(workspace, pair[1]), build=build)
        result["replication"] = replication.loci.select(_REPLICATION_COLUMNS).to_pylist()
        pair_without_n = [replace(item, sample_size=None) for item in pair]
        result["loci_with_related"] = [_run_pair(workspace, build, *item) for item in (pair, pair_without_n)]
    if study.catalog_trait:
        known_path = _write_known_loci(workspace, study.catalog_trait)
        scores_path = workspace.data_directory / SCORES_FILE
        traits = trait, workspace.run_study(path, build=build, scores=scores_path, methods=["genowap"])
        result["evaluations"] = [asdict(workspace.lake.evaluate(item, known=known_path)) for item in traits]
    return result


def _run_pair(workspace: Workspace, build: str, target: RealStudy, related: RealStudy) -> list[int]:
    target_path, related_path = (_prepare_study_file(workspace, study) for study in (target, related))
    return _count_loci(workspace, workspace.run_study(target_path, [related_path], build=build))


def _prepare_study_file(workspace: Workspace, study: RealStudy) -> Path:
    source_path = workspace.data_directory / "sumstats" / f"{study.file_stem}.tsv.gz"
    if study.z_column is None:
        return source_path
    path = workspace.directory / f"{study.z_column}_{study.sample_size}.parquet"
    columns = f"chrom, pos, effect_allele, other_allele, {study.z_column} AS z"
    if study.sample_size:
        columns += f", {study.sample_size} AS n"
    duckdb.read_csv(source_path).project(columns).write_parquet(str(path))
    return path


def _write_known_loci(workspace: Workspace, catalog_trait: str) -> Path:
    path = workspace.directory / "known.csv"
    catalog = duckdb.read_csv(workspace.data_directory / CATALOG_FILE, all_varchar=True)
    catalog.filter(f"TRAIT = '{catalog_trait}'").project("CHR, POS_GRCh37 AS pos").write_csv(str(path))
    return path


def _count_loci(workspace: Workspace, trait: str) -> list[int]:
    return count_statuses(workspace.lake.loci(trait)["status"].to_pylist())


def format_tables(results: list[dict[str, Any]]) -> dict[str, str]:
    paired_results = [result for result in results if "replication" in result]
    leads = [lead for result in paired_results for lead in result["replication"] if lead["replicated"] is not None]
    return {
        "real studies": format_markdown_table(
            ["Study", "Variants", "LD score intercept", "Loci by p", "Frequency alone", "`joint`", "Change", "Weights"],
            map(_format_study_row, results),
        ),
        "replication": format_markdown_table(
            ["Leads", "Tested", "Same direction", f"One-sided p < {NOMINAL_LEVEL}", "After Bonferroni"],
            (_format_replication_row(status, leads) for status in ("kept", "gained", "lost")),
        ),
        "real pair": format_markdown_table(
            ["Target", "With the other sample as a related trait", "The same, in files without N"],
            (
                [result["study"], *(_format_change(*counts) for counts in result["loci_with_related"])]
                for result in paired_results
            ),
        ),
        "catalog": format_markdown_table(
            ["Study", "Method", "Ranked higher / same / lower", "Sign test p", "Gained", "Lost", "Relaxed threshold"],
            (
                _format_evaluation_row(result["study"], evaluation)
                for result in results
                for evaluation in result.get("evaluations", [])
            ),
        ),
    }


def _format_change(raw_count: int, gained_count: int, lost_count: int) -> str:
    net_gain = f" ({(gained_count - lost_count) / raw_count:+.1%})".replace("-", "−") if raw_count else ""
    return f"+{gained_count} −{lost_count}{net_gain}"


def _format_study_row(result: dict[str, Any]) -> list[object]:
    raw_count, gained_count, lost_count = result["loci"]
    intercept, frequency_only_count = result["intercept"], result["frequency_only_loci"]
    return [
        result["study"],
        f"{result['variant_count']:,}",
        "{estimate:.2f} (SE {standard_error:.2f})".format(**intercept) if intercept else "",
        raw_count,
        "" if frequency_only_count is None else frequency_only_count,
        raw_count + gained_count - lost_count,
        _format_change(*result["loci"]),
        "{:.2g} to {:.2g}".format(*result["weight_range"]),
    ]


def _format_replication_row(status: str, all_leads: list[dict[str, Any]]) -> list[object]:
    leads = [lead for lead in all_leads if lead["status"] == status]
    counts = (
        sum(lead["same_direction"] for lead in leads),
        sum(lead["one_sided_p"] < NOMINAL_LEVEL for lead in leads),
        sum(lead["replicated"] for lead in leads),
    )
    return [status.capitalize(), len(leads), *(f"{count} ({count / max(len(leads), 1):.0%})" for count in counts)]


def _format_evaluation_row(study: str, evaluation: dict[str, Any]) -> list[str]:
    ranks, new_loci = evaluation["locus_ranks"], evaluation["new_loci"]
    known = [
        f"{new_loci[group]['confirmed']} of {new_loci[group]['loci']}" if new_loci else ""
        for group in ("gained", "lost", "relaxed")
    ]
    rank_changes = f"{ranks['improved']} / {ranks['equal']} / {ranks['worse']}"
    return [study, f"`{evaluation['method']}`", rank_changes, f"{ranks['sign_test_p']:.2g}", *known]
