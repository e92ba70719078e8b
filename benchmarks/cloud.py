"""Time, memory and S3 traffic of `gwasprio run --config` for many traits, with inputs and lake on a loopback server.

Put `minio` on PATH and run from the root of the repository: python -m benchmarks.cloud
"""

import argparse
import os
import shutil
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path

import s3fs

import gwasprio_dask as gwasprio
from tests import servers

INPUTS_URL = f"s3://{servers.BUCKET}/inputs"
BASELINE_TRAITS = 4
MAX_SECONDS_PER_TRAIT, MAX_RERUN_SECONDS, MAX_MEMORY_GROWTH = 3, 5, 1.5


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_mb: float


def simulate_inputs(trait_count: int, variant_count: int) -> None:
    """Simulate in a separate process, because a child's peak memory starts at that of its parent."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        pool.submit(gwasprio.simulate, INPUTS_URL, variants=variant_count, replicates=trait_count).result()


def measure_run(directory: Path, lake: str, trait_count: int) -> Measurement:
    """Run the default method on the first `trait_count` studies, with local workers."""
    config, log = directory / "traits.toml", directory / "driver.log"
    settings = (
        f'gene_sets = "{INPUTS_URL}/gene_sets.gmt"\ntracks = ["{INPUTS_URL}/active.bed", "{INPUTS_URL}/decoy.bed"]\n'
    )
    entries = "".join(f'[[trait]]\nfiles = "{INPUTS_URL}/study_{index + 1}.tsv.gz"\n' for index in range(trait_count))
    config.write_text(settings + entries)
    arguments = ["run", "--config", config, "--lake", f"s3://{servers.BUCKET}/{lake}", "--no-report"]
    start = time.perf_counter()
    with servers.start_process(servers.build_command("gwasprio", *arguments), log) as driver:
        _, status, usage = os.wait4(driver.pid, 0)
    if status:
        sys.exit(log.read_text()[-2000:])
    return Measurement(time.perf_counter() - start, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))


def measure_traffic(directory: Path, port: int, lake: str, trait_count: int) -> str:
    """Count the S3 requests and bytes of a run. It is not timed, because the proxy slows it down."""
    with servers.start_s3_proxy(port) as traffic:
        measure_run(directory, lake, trait_count)
    methods = Counter(request.method for request in traffic.requests)
    method_counts = ", ".join(f"{count} {method}" for method, count in methods.most_common())
    downloaded_mb, uploaded_mb = sum(traffic.downloads) / 1e6, sum(traffic.uploads) / 1e6
    return f"{methods.total()} requests ({method_counts}), {downloaded_mb:.1f} MB down, {uploaded_mb:.1f} MB up"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--traits", type=int, default=40)
    parser.add_argument("--variants", type=int, default=1_000_000)
    options = parser.parse_args()
    trait_count = options.traits
    if trait_count <= BASELINE_TRAITS or not shutil.which("minio"):
        parser.error(f"--traits must exceed {BASELINE_TRAITS} (got {trait_count}), and minio must be on PATH")

    with (
        tempfile.TemporaryDirectory() as scratch_directory,
        servers.start_s3_server(Path(scratch_directory, "s3")) as port,
    ):
        directory = Path(scratch_directory)
        simulate_inputs(trait_count, options.variants)
        study_mb = s3fs.S3FileSystem().size(f"{INPUTS_URL}/study_1.tsv.gz") / 1e6
        print(f"{trait_count} traits of {options.variants:,} variants, {study_mb:.1f} MB each, {os.cpu_count()} cores")
        first, baseline, full = (
            measure_run(directory, "first", 1),
            measure_run(directory, "few", BASELINE_TRAITS),
            measure_run(directory, "many", trait_count),
        )
        rerun = measure_run(directory, "many", trait_count)
        print(f"a run with one new trait: {measure_traffic(directory, port, 'first', 2)}")
        print(f"a rerun of all {trait_count}: {measure_traffic(directory, port, 'many', trait_count)}")

    seconds_per_trait = (full.seconds - first.seconds) / (trait_count - 1)
    checks = {
        f"{seconds_per_trait:.2f} s a trait on top of {first.seconds:.1f} s for the first": seconds_per_trait
        <= MAX_SECONDS_PER_TRAIT,
        f"a rerun in {rerun.seconds:.1f} s": rerun.seconds < MAX_RERUN_SECONDS,
        f"peak memory {baseline.peak_mb:.0f} MB for {BASELINE_TRAITS} traits, {full.peak_mb:.0f} MB for all": (
            full.peak_mb <= MAX_MEMORY_GROWTH * baseline.peak_mb
        ),
    }
    print("ok" if all(checks.values()) else "FAILED", "|", "; ".join(checks))
    sys.exit(not all(checks.values()))


if __name__ == "__main__":
    main()
