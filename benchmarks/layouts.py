"""Ingest speed of each common layout, relative to GWAS-SSF, on the same simulated study."""

import argparse
import shutil
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
from scipy import special

from gwasprio_dask.formats.sumstats import convert_sumstats
from gwasprio_dask.genome import CHROMOSOMES, get_chromosome_length

MIN_RELATIVE_SPEED = 0.5


@dataclass(frozen=True)
class Layout:
    columns: str
    """Semicolon-separated NAME=expression pairs, in SQL over the study's columns."""
    delimiter: str = "\t"
    shuffled: bool = False
    padded: bool = False


ID_SQL = "concat_ws(':', chrom, pos, a2, a1)"
LAYOUTS = {
    "GWAS-SSF": Layout(
        "chromosome=chrom; base_pair_location=pos; effect_allele=a1; other_allele=a2; beta=beta; standard_error=se;"
        "effect_allele_frequency=eaf; p_value=p; rsid=id"
    ),
    "PLINK 1.9": Layout(
        "CHR=chrom; SNP=id; BP=pos; A1=a1; F_A=eaf; F_U=eaf; A2=a2; CHISQ=round(z * z, 3); P=p; OR=odds", padded=True
    ),
    "PLINK 2": Layout(
        "#CHROM=chrom; POS=pos; ID=id; REF=a2; ALT=a1; A1=a1; TEST='ADD'; OBS_CT=n; BETA=beta; SE=se; T_STAT=z; P=p;"
        "ERRCODE='.'"
    ),
    "REGENIE": Layout(
        "CHROM=chrom; GENPOS=pos; ID=id; ALLELE0=a2; ALLELE1=a1; A1FREQ=eaf; INFO=0.98; N=n; TEST='ADD'; BETA=beta;"
        "SE=se; CHISQ=round(z * z, 3); LOG10P=lp; EXTRA='NA'",
        delimiter=" ",
    ),
    "SAIGE": Layout(
        "CHR=chrom; POS=pos; MarkerID=id; Allele1=a2; Allele2=a1; AC_Allele2=n; AF_Allele2=eaf; MissingRate=0;"
        "BETA=beta; SE=se; Tstat=z; var=se; p.value=p; p.value.NA=p; Is.SPA='false'"
    ),
    "BOLT-LMM": Layout(
        "SNP=id; CHR=chrom; BP=pos; GENPOS=eaf; ALLELE1=a1; ALLELE0=a2; A1FREQ=eaf; F_MISS=0; BETA=beta; SE=se;"
        "P_BOLT_LMM_INF=p; P_BOLT_LMM=p"
    ),
    "fastGWA": Layout("CHR=chrom; SNP=id; POS=pos; A1=a1; A2=a2; N=n; AF1=eaf; BETA=beta; SE=se; P=p"),
    "METAL": Layout(
        f"MarkerName={ID_SQL}; Allele1=lower(a1); Allele2=lower(a2); Effect=beta; StdErr=se; P-value=p;Direction='+-?'",
        shuffled=True,
    ),
    "GWAS-VCF": Layout(
        "#CHROM=chrom; POS=pos; ID=id; REF=a2; ALT=a1; QUAL='.'; FILTER='PASS'; INFO='.'; FORMAT='ES:SE:LP:AF';"
        "trait=concat_ws(':', beta, se, lp, eaf)"
    ),
    "PGC daner": Layout(
        "CHR=chrom; SNP=id; BP=pos; A1=a1; A2=a2; FRQ_A_8210=eaf; FRQ_U_40000=eaf; INFO=0.98; OR=odds; SE=se; P=p;"
        "ngt=0; Direction='+-+'; HetISqt=0; HetDf=2; HetPVa=eaf; Nca=8210; Nco=40000; Neff_half=13624"
    ),
    "FinnGen": Layout(
        "#chrom=chrom; pos=pos; ref=a2; alt=a1; rsids=id; nearest_genes='GENE'; pval=p; mlogp=lp; beta=beta;"
        "sebeta=se; af_alt=eaf; af_alt_cases=eaf; af_alt_controls=eaf"
    ),
    "Pan-UKB": Layout(
        "chr=chrom; pos=pos; ref=a2; alt=a1; af_EUR=eaf; beta_EUR=beta; se_EUR=se;"
        "neglog10_pval_EUR=if(pos % 10 > 0, lp::TEXT, 'NA'); low_confidence_EUR='false'"
    ),
    "Neale lab": Layout(
        f"variant={ID_SQL}; minor_allele=a1; minor_AF=eaf; low_confidence_variant='false'; n_complete_samples=n;"
        "AC=n; ytx=se; beta=beta; se=se; tstat=z; pval=p"
    ),
    "Z only": Layout("SNP=id; CHR=chrom; BP=pos; A1=a1; A2=a2; Z=z; N=n"),
    "Spreadsheet": Layout(
        "SNP=id; CHR=chrom; BP=pos; A1=a1; A2=a2; BETA=replace(beta::TEXT, '.', ','); SE=replace(se::TEXT, '.', ',');"
        "P=replace(p, '.', ',')",
        delimiter=";",
    ),
}


def simulate_study(row_count: int, rng: np.random.Generator) -> duckdb.DuckDBPyConnection:
    """Return a connection with one table, `study`, of null variants spread evenly over the autosomes."""
    chromosome_ends = np.cumsum([get_chromosome_length(chrom, "GRCh37") for chrom in CHROMOSOMES[:22]])
    offset = np.sort(rng.choice(chromosome_ends[-1], row_count, replace=False))
    chrom = chromosome_ends.searchsorted(offset, "right")
    z = rng.standard_normal(row_count)
    draws = {
        "chrom": chrom + 1,
        "pos": offset - np.append(0, chromosome_ends)[chrom] + 1,
        "z": z,
        "p": 2 * special.ndtr(-abs(z)),
    }
    connection = duckdb.connect()
    connection.register(
        "draws", pa.table(draws | {"eaf": rng.uniform(0.01, 0.99, row_count), "rank": rng.permutation(row_count)})
    )
    connection.execute(
        "CREATE TABLE study AS SELECT chrom, pos, rank, 'rs' || (2000000000 + rank) AS id, 48210 AS n,"
        " ['A', 'C'][1 + pos % 2] AS a1, ['G', 'T'][1 + pos // 2 % 2] AS a2, round(eaf, 4) AS eaf,"
        " round(0.004 / sqrt(eaf * (1 - eaf)), 5) AS se, round(z * se, 5) AS beta, round(exp(beta), 5) AS odds,"
        " round(z, 4) AS z, printf('%.4g', p) AS p, round(-log10(p), 5) AS lp FROM draws"
    )
    return connection


def write_layout(study: duckdb.DuckDBPyConnection, layout: Layout, path: Path) -> None:
    columns = [pair.strip().split("=", 1) for pair in layout.columns.split(";")]
    if layout.padded:
        widths = {"SNP": 14, "CHR": 4, "A1": 5, "A2": 5}
        cells = [f"lpad(({value})::TEXT, {widths.get(name, 12)}, ' ')" for name, value in columns]
        columns = [["".join(name.rjust(widths.get(name, 12)) for name, _ in columns), " || ".join(cells)]]
    selected = ", ".join(f'{value} AS "{name}"' for name, value in columns)
    study.execute(
        f"COPY (SELECT {selected} FROM study {'ORDER BY rank' if layout.shuffled else ''}) TO '{path}'"
        f" (FORMAT csv, DELIMITER '{layout.delimiter}', QUOTE '', COMPRESSION gzip)"
    )


def time_conversion(path: Path, threads: int) -> tuple[float, float]:
    """Return the wall and CPU seconds of one conversion."""
    wall, cpu = time.perf_counter(), time.process_time()
    convert_sumstats([path], path.parent / "out", scratch_directory=path.parent, build="GRCh37", threads=threads)
    seconds = time.perf_counter() - wall, time.process_time() - cpu
    shutil.rmtree(path.parent / "out")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()

    study = simulate_study(arguments.rows, np.random.default_rng(arguments.seed))
    seconds = {}
    print("| Layout | Wall s | CPU s | Speed relative to GWAS-SSF |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "study.gz"
        for name, layout in LAYOUTS.items():
            write_layout(study, layout, path)
            seconds[name], cpu = min(time_conversion(path, arguments.threads) for _ in range(arguments.repeats))
            relative_speed = seconds["GWAS-SSF"] / seconds[name]
            print(f"| {name} | {seconds[name]:.2f} | {cpu:.2f} | {relative_speed:.2f} |", flush=True)
    if slow_layouts := [name for name in seconds if seconds["GWAS-SSF"] / seconds[name] < MIN_RELATIVE_SPEED]:
        sys.exit(f"Below {MIN_RELATIVE_SPEED}× the speed of GWAS-SSF: {', '.join(slow_layouts)}")


if __name__ == "__main__":
    main()
