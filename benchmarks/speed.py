"""Time gwasprio and comparable programs, and print a Markdown table.

Run from the root of the repository: python -m benchmarks.speed [PART ...]
R peers run if R has data.table, glmnet, locfdr and IHW; the original programs run if their checkouts are passed.
"""

import argparse
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import s3fs

from benchmarks.measure import (
    PEERS_DIRECTORY,
    Measurement,
    has_r_packages,
    measure_command,
    measure_gwasprio,
    measure_gwasprio_checkout,
)
from benchmarks.workloads import Workloads
from tests import servers

Row = tuple[str, Measurement, str]
SMALL, MEDIUM, LARGE, HUGE = 100_000, 1_000_000, 10_000_000, 100_000_000
PARTS = ("headline", "many", "scaling", "genowap", "gknow", "ihw", "features", "release", "huge")


@dataclass
class Benchmark:
    inputs: Workloads
    scratch_directory: Path
    options: argparse.Namespace

    @property
    def lake(self) -> Path:
        return self.scratch_directory / "lake"

    def run_in_empty_lake(self, study: Path, *options: object) -> Measurement:
        shutil.rmtree(self.lake, ignore_errors=True)
        return measure_gwasprio("run", study, "--build", "GRCh37", "--lake", self.lake, *options)

    def run_default(self, variant_count: int, *options: object, **sizes: int) -> Measurement:
        annotations = self.inputs.get_annotation_options(variant_count, **sizes)
        return self.run_in_empty_lake(self.inputs.prepare_study(variant_count), *annotations, *options)

    @cached_property
    def large_run(self) -> Measurement:
        return self.run_default(LARGE)

    def time_duckdb_conversion(self, *studies: Path) -> Measurement:
        copies = "; ".join(
            f"COPY (FROM '{study}') TO '{self.scratch_directory}/plain.parquet' (COMPRESSION zstd)" for study in studies
        )
        return measure_command(sys.executable, "-c", f"import duckdb; duckdb.sql({copies!r})")

    def measure_many(self) -> Iterator[Row]:
        first, *others = studies = self.inputs.prepare_biobank(MEDIUM, 12)
        conversion, unrelated = self.time_duckdb_conversion(*studies), self.run_in_empty_lake(first, *others)
        yield (
            "12 traits of 1M with reports",
            unrelated,
            format_time_ratio(unrelated, conversion, "DuckDB's conversions"),
        )
        single_worker = self.run_in_empty_lake(first, *others, "--workers", 1)
        yield "The same with one worker", single_worker, format_time_ratio(single_worker, unrelated, "two workers")
        related = self.run_in_empty_lake(first, *others, "--related", "*")
        yield "The same, each related to all", related, format_time_ratio(related, unrelated, "the traits alone")
        rerun = measure_gwasprio("run", *studies, "--build", "GRCh37", "--lake", self.lake, "--related", "*")
        yield "The same with nothing changed", rerun, ""
        for view in ("trait_pairs", "shared_loci", "locus_genes"):
            yield f"`sql` of `{view}`", measure_gwasprio("sql", self.lake, f"SELECT count(*) FROM {view}"), ""
        related_48 = self.run_in_empty_lake(*self.inputs.prepare_biobank(MEDIUM, 48), "--related", "*")
        yield "48 traits, each related to all", related_48, format_time_ratio(related_48, related, "12 traits")

    def measure_headline(self) -> Iterator[Row]:
        study = self.inputs.prepare_study(LARGE)
        conversion = self.time_duckdb_conversion(study)
        yield "Default `run`, 10M", self.large_run, format_time_ratio(self.large_run, conversion, "DuckDB's conversion")
        size = sum(file.stat().st_size for file in self.lake.rglob("*") if file.is_file())
        print(f"| Its lake | {size / 1e6:.0f} MB | {size / study.stat().st_size:.1f}× the gzipped input |")
        annotations = self.inputs.get_annotation_options(LARGE, gene_set_count=8600)
        rerun_arguments = ["run", study, "--lake", self.lake, *annotations]
        update = measure_gwasprio(*rerun_arguments)
        yield "The same after a gene-set update", update, format_time_ratio(update, conversion, "DuckDB's conversion")
        yield "The same with nothing changed", measure_gwasprio(*rerun_arguments), ""
        single_worker = self.run_default(LARGE, "--workers", 1)
        yield (
            "Default `run`, 10M, one worker",
            single_worker,
            format_time_ratio(single_worker, self.large_run, "two workers"),
        )
        yield "`--help`", measure_gwasprio("--help"), ""

    def measure_scaling(self) -> Iterator[Row]:
        yield "`run` with built-in annotations, 100k", self.run_in_empty_lake(self.inputs.prepare_study(SMALL)), ""
        shutil.rmtree(self.lake)
        script = "import sys, gwasprio_dask as g; g.run(*sys.argv[1:], build='GRCh37')"
        yield (
            "The same in Python",
            measure_command(sys.executable, "-c", script, self.inputs.prepare_study(SMALL), self.lake),
            "",
        )
        baseline = self.run_default(MEDIUM)
        yield "Default `run`, 1M", baseline, ""
        for label, sizes in (("85,000 gene sets", {"gene_set_count": 85_000}), ("80 tracks", {"track_count": 80})):
            measurement = self.run_default(MEDIUM, **sizes)
            yield f"The same with {label}", measurement, format_time_ratio(measurement, baseline, "a tenth as many")
        for option, value in (("--fdr", 0.1), ("--ld-panel", self.inputs.prepare_ld_panel(MEDIUM))):
            measurement = self.run_default(MEDIUM, option, value)
            yield (
                f"The same with `{option}`",
                measurement,
                format_time_ratio(measurement, baseline, "the run without it"),
            )

    def run_release_in_empty_lake(self, *arguments: object) -> Measurement:
        shutil.rmtree(self.lake, ignore_errors=True)
        return measure_gwasprio_checkout(self.options.released, *arguments, "--build", "GRCh37", "--lake", self.lake)

    def measure_release(self) -> Iterator[Row]:
        if not self.options.released:
            return
        for variant_count in (MEDIUM, LARGE):
            released = self.run_release_in_empty_lake("ingest", self.inputs.prepare_study(variant_count))
            shutil.rmtree(self.lake)
            current = measure_gwasprio(
                "ingest", self.inputs.prepare_study(variant_count), "--build", "GRCh37", "--lake", self.lake
            )
            yield f"`ingest`, {variant_count // MEDIUM}M", current, format_time_ratio(current, released, "the release")
        run_arguments = (self.inputs.prepare_study(40_000), *self.inputs.get_track_options(100))
        released = self.run_release_in_empty_lake("run", *run_arguments)
        current = self.run_in_empty_lake(*run_arguments)
        yield (
            "100 tracks, 40k",
            current,
            f"{current.cpu_seconds:.1f} s of core time against {released.cpu_seconds:.1f} s",
        )
        self.run_release_in_empty_lake(
            "run", self.inputs.prepare_study(LARGE), *self.inputs.get_annotation_options(LARGE)
        )
        yield "Migrating the release's lake of 10M, by `pin`", measure_gwasprio("pin", self.lake, "study"), ""

    def measure_huge(self) -> Iterator[Row]:
        measurement = self.run_default(HUGE)
        yield "Default `run`, 100M", measurement, format_time_ratio(measurement, self.large_run, "10M")
        if self.options.released:
            released = self.run_release_in_empty_lake(
                "run", self.inputs.prepare_study(HUGE), *self.inputs.get_annotation_options(HUGE)
            )
            yield "The same in the release", released, format_time_ratio(released, measurement, "this version")

    def measure_genowap(self) -> Iterator[Row]:
        for variant_count in (MEDIUM, LARGE):
            query_template = "SELECT chromosome, base_pair_location, {} FROM study"
            p_values = self.inputs.prepare_derived_table(
                variant_count,
                "p.txt",
                query_template.format("printf('%.4g', 10 ** -neg_log_10_p_value)"),
                ", HEADER false",
            )
            # Strong variants are more often functional, so that there is something to fit.
            score = "round((hash(variant_id) % 1000 / 1000) ** if(neg_log_10_p_value > 3, 1, 4), 4)"
            scores = self.inputs.prepare_derived_table(
                variant_count, "scores.txt", query_template.format(score), ", HEADER false"
            )
            arguments = ("-a", scores, "-o", self.scratch_directory / "posteriors.txt", p_values)
            own, checkout = measure_gwasprio("genowap", *arguments), self.options.genowap
            peer = checkout and measure_command(self.options.genowap_python, checkout / "GenoWAP.py", *arguments)
            yield f"`genowap` command, {variant_count // MEDIUM}M", own, format_speedup(own, peer, "GenoWAP 1.2")

    def measure_gknow(self) -> Iterator[Row]:
        def run_in_r(variant_count: int, gene_set_count: int, *checkout: Path) -> Measurement | None:
            files = (
                self.inputs.prepare_study(variant_count),
                self.inputs.prepare_genes(),
                self.inputs.prepare_gene_sets(variant_count, gene_set_count),
            )
            if not has_r_packages("data.table", "glmnet", "locfdr"):
                return None
            output_path = self.scratch_directory / "r.csv"
            return measure_command("Rscript", PEERS_DIRECTORY / "gknow.R", *files, output_path, *checkout)

        def run_gknow(variant_count: int, gene_set_count: int, *options: str) -> Measurement:
            gene_sets = self.inputs.prepare_gene_sets(variant_count, gene_set_count)
            return self.run_in_empty_lake(
                self.inputs.prepare_study(variant_count), "--method", "gknow", "--gene-sets", gene_sets, *options
            )

        for variant_count in (MEDIUM, LARGE):
            measurement = run_gknow(variant_count, 6849)
            yield (
                f"`gknow`, {variant_count // MEDIUM}M, 6,849 sets",
                measurement,
                format_speedup(measurement, run_in_r(variant_count, 6849), "tuned R"),
            )
        measurement = run_gknow(MEDIUM, 2697, "--as-published")
        original = self.options.gknowmtest and run_in_r(MEDIUM, 2697, self.options.gknowmtest)
        original = original and replace(original, seconds=float(original.output.split()[-1]))
        yield (
            "`gknow --as-published`, 1M, 2,697 sets",
            measurement,
            format_speedup(measurement, original, "`prior.adjust` alone"),
        )

    def measure_ihw(self) -> Iterator[Row]:
        query = "SELECT chromosome chrom, 10 ** -neg_log_10_p_value p, effect_allele_frequency covariate FROM study"
        table, study = self.inputs.prepare_derived_table(MEDIUM, "ihw.tsv", query), self.inputs.prepare_study(MEDIUM)
        own = self.run_in_empty_lake(study, "--no-gene-sets", "--track", study.with_name("active.bed"), "--no-report")
        peer = None
        if has_r_packages("IHW"):
            peer = measure_command("Rscript", PEERS_DIRECTORY / "ihw.R", table, self.scratch_directory / "ihw.csv")
        yield "`joint`, 1M, one track, no report", own, format_speedup(own, peer, "IHW given its covariate")

    def measure_features(self) -> Iterator[Row]:
        study = self.inputs.prepare_study(LARGE)
        ingest_options = ("--build", "GRCh37", "--lake", self.scratch_directory / "ingested")
        shuffled = self.inputs.prepare_derived_table(LARGE, "shuffled.tsv.gz", "FROM study ORDER BY hash(variant_id)")
        groups = ("meta", "meta_hq", "AFR", "AMR", "CSA", "EAS", "EUR", "MID")
        group_columns = ", ".join(
            f"effect_allele_frequency AS af_{group}, beta AS beta_{group}, standard_error AS se_{group},"
            f" neg_log_10_p_value AS neglog10_pval_{group}"
            for group in groups
        )
        variant_columns = "chromosome AS chr, base_pair_location AS pos, other_allele AS ref, effect_allele AS alt"
        pan_ukb = self.inputs.prepare_derived_table(
            LARGE, "pan_ukb.tsv.gz", f"SELECT {variant_columns}, {group_columns} FROM study"
        )
        yield "`inspect`, 10M", measure_gwasprio("inspect", study), ""
        yield "`ingest`, 10M", measure_gwasprio("ingest", study, *ingest_options), ""
        yield "`ingest`, 10M unsorted", measure_gwasprio("ingest", shuffled, *ingest_options), ""
        yield (
            "`ingest`, 10M in 36 Pan-UKB columns",
            measure_gwasprio("ingest", pan_ukb, "--column", "neg_log10_p=neglog10_pval_EUR", *ingest_options),
            "",
        )
        bigwig = self.run_in_empty_lake(
            self.inputs.prepare_study(SMALL), "--track", self.inputs.prepare_bigwig(30_000_000)
        )
        yield "`run`, 100k, with a bigWig of 30M single bases", bigwig, ""

        local = self.run_default(LARGE)
        updated_annotations = self.inputs.get_annotation_options(LARGE, gene_set_count=8600)
        measure_gwasprio("run", "--trait", "study", "--lake", self.lake, *updated_annotations)
        with ExitStack() as stack:
            s3_lake = None
            if shutil.which("minio"):
                stack.enter_context(servers.start_s3_server(self.scratch_directory / "s3"))
                s3_lake, filesystem = f"s3://{servers.BUCKET}/lake", s3fs.S3FileSystem()
                filesystem.put(f"{self.lake}/", f"{s3_lake}/", recursive=True)
                run = ("run", study, "--lake", f"{s3_lake}-new", *self.inputs.get_annotation_options(LARGE))
                remote = measure_gwasprio(*run)
                yield "Default `run`, 10M, lake on MinIO", remote, format_time_ratio(remote, local, "a local lake")
            for label, arguments in self._make_read_commands(study).items():
                measurements = [
                    measure_command(*(lake if argument == "LAKE" else argument for argument in arguments))
                    for lake in (self.lake, s3_lake)
                    if lake
                ]
                yield f"{label}, 10M", measurements[0], f"on MinIO {measurements[1]}" if s3_lake else ""

    def _make_read_commands(self, study: Path) -> dict[str, tuple[object, ...]]:
        def make_cli_command(name: str, *arguments: object) -> tuple[object, ...]:
            return (sys.executable, "-m", "gwasprio_dask", name, "LAKE", *arguments)

        def make_python_command(call: str) -> tuple[object, ...]:
            return (sys.executable, "-c", f"import sys, gwasprio_dask as g; g.open_lake(sys.argv[1]).{call}", "LAKE")

        region = "FROM results WHERE method = 'joint' AND chrom = '7' AND pos BETWEEN 5000000 AND 5200000"
        return {
            "`sql` of one region": make_cli_command("sql", region),
            "`explain` by id": make_cli_command("explain", "study", "sim5000000"),
            "`status`": make_cli_command("status"),
            "`verify`": make_cli_command("verify"),
            "`verify --quick`": make_cli_command("verify", "--quick"),
            "`diff`": make_cli_command("diff", "study"),
            "`report`": make_cli_command("report"),
            "`evaluate --known`": make_cli_command("evaluate", "study", "--known", study.with_name("causal.tsv")),
            "`export` as Parquet": make_cli_command("export", self.scratch_directory / "export", "--method", "joint"),
            "`export` as TSV": make_cli_command(
                "export", self.scratch_directory / "export", "--method", "joint", "--format", "tsv"
            ),
            "`Lake.verify`": make_python_command("verify()"),
            "`Lake.results`": make_python_command("results('study')"),
            "`Lake.results_dask`, a mean": make_python_command("results_dask('study').weight.mean().compute()"),
        }


def format_time_ratio(measurement: Measurement, baseline: Measurement, name: str) -> str:
    return f"{measurement.seconds / baseline.seconds:.2f}× the time of {name} ({baseline})"


def format_speedup(measurement: Measurement, peer: Measurement | None, name: str) -> str:
    return f"{peer.seconds / measurement.seconds:.1f}× as fast as {name} ({peer})" if peer else f"{name} not run"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=PARTS, help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument("--inputs", type=Path, help="a directory in which to cache the simulated inputs")
    parser.add_argument("--released", type=Path, help="a checkout of an earlier release")
    parser.add_argument("--genowap", type=Path, help="a checkout of rlpowles/GenoWAP-V1.2")
    parser.add_argument("--genowap-python", default=sys.executable, help="a Python with that program's dependencies")
    parser.add_argument("--gknowmtest", type=Path, help="a checkout of sbstatgen/GKnowMTest")
    options = parser.parse_args()
    if unknown_parts := set(options.parts) - set(PARTS):
        parser.error(f"unknown parts: {', '.join(unknown_parts)}; choose from {', '.join(PARTS)}")

    with tempfile.TemporaryDirectory() as scratch_directory:
        benchmark = Benchmark(
            Workloads(options.inputs or Path(scratch_directory, "inputs")), Path(scratch_directory), options
        )
        benchmark.run_in_empty_lake(
            benchmark.inputs.prepare_study(SMALL)
        )  # compiles the solver, as a user's first run does
        print("| Work | Time, memory | Comparison |\n|---|---|---|")
        for part in options.parts:
            for row in getattr(benchmark, f"measure_{part}")():
                print("| {} | {} | {} |".format(*row), flush=True)


if __name__ == "__main__":
    main()
