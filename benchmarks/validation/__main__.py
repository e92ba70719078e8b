"""Run the validation study, and rewrite the tables of docs/validation.md.

Run from the root of the repository: python -m benchmarks.validation --data DIRECTORY [PART ...]
"""

import argparse
import json
import os
import re
import tempfile
from concurrent.futures import ProcessPoolExecutor, as_completed
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from benchmarks.validation.harness import run_and_save_job

PARTS = ("real", "artefacts", "error_rates", "related", "gain", "power")
PAGE_PATH = Path(__file__).parents[2] / "docs" / "validation.md"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=PARTS, help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument("--data", type=Path, required=True, help="the directory of real studies, genotypes and tracks")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every number of replicates")
    parser.add_argument("--processes", type=int, help="one per core by default")
    parser.add_argument("--keep", type=Path, help="a directory that caches raw counts; cached jobs are skipped")
    parser.add_argument("--peers", action="store_true", help="also run IHW and sfFDR, which need R")
    parser.add_argument("--only", default="", metavar="REGEX", help="run matching jobs, and do not edit the page")
    options = parser.parse_args()

    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(options.processes, get_context("spawn")) as pool:
        for name in options.parts:
            part = import_module(f"{__package__}.{name}")
            jobs = part.list_jobs(options.scale)
            if options.peers and hasattr(part, "list_peer_jobs"):
                jobs += part.list_peer_jobs(options.scale)
            files = {job: Path(options.keep or scratch, name, _make_result_file_name(job)) for job in jobs}
            files = {job: file for job, file in files.items() if re.search(options.only, file.stem)}
            pending_jobs = [job for job, file in files.items() if not file.exists()]
            futures = [
                pool.submit(run_and_save_job, part.run_job, job, options.data, files[job]) for job in pending_jobs
            ]
            for future in as_completed(futures):
                print(future.result(), flush=True)
            tables = part.format_tables([json.loads(file.read_text()) for file in files.values()])
            for title, table in tables.items():
                print(f"\n{title}\n{table}", flush=True)
                if not options.only:
                    _replace_table(title, table)


def _make_result_file_name(job: tuple[Any, ...]) -> str:
    return re.sub(r"[^\w.-]+", "_", " ".join(map(str, job)).replace("−", "-")) + ".json"


def _replace_table(title: str, table: str) -> None:
    """Replace the table under the comment `title`. The blank line keeps the following prose out of the table."""
    marker = f"<!-- {title} -->\n"
    page, replacement_count = re.subn(
        rf"{marker}\n*(\|.*\n)*\n*", f"{marker}\n{table}\n\n", PAGE_PATH.read_text("utf-8")
    )
    if not replacement_count:
        raise SystemExit(f"{PAGE_PATH} has no line {marker}")
    PAGE_PATH.write_text(page.rstrip() + "\n", "utf-8")


if __name__ == "__main__":
    main()
