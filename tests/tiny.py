"""Studies and annotations of three short chromosomes, for tests that make many runs.

They come from Python's own generator, whose stream never changes, so frozen results can depend on them.
"""

import errno
import itertools
import math
import random
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import NormalDist

from gwasprio_dask import GwasprioError
from gwasprio_dask.lake.store import LocalStore

CHROMOSOMES = ("1", "2", "3")
GENES_PER_CHROMOSOME, GENE_SPACING, FIRST_GENE = 60, 1_000_000, 2_000_000

# A gap, a reversed stretch on another chromosome, and ten bases with two images.
CHAIN = """\
chain 9 chr1 249250621 + 100 400 chr1 248956422 + 1000 1250 1
100 100 50
100

chain 8 chr2 243199373 + 0 100 chr3 198295559 - 10 110 2
100

chain 7 chr1 249250621 + 320 330 chr3 198295559 + 0 10 3
10
"""


def _list_gene_starts():
    return [(chrom, FIRST_GENE + n * GENE_SPACING, n) for chrom in CHROMOSOMES for n in range(GENES_PER_CHROMOSOME)]


def write_study(path, seed=0, chromosomes=CHROMOSOMES, variants_per_gene=10):
    """Variants in every sixth gene have an effect."""
    rng, normal = random.Random(seed), NormalDist()
    lines = ["chromosome\tbase_pair_location\teffect_allele\tother_allele\tbeta\tstandard_error\tp_value\tvariant_id"]
    for chrom, start, number in _list_gene_starts():
        for step in range(variants_per_gene):
            pos = start + step * (GENE_SPACING // variants_per_gene) + 1000
            effect = 4.5 if number % 6 == 0 and step < 2 else 0
            z = effect + normal.inv_cdf(rng.random())
            if chrom in chromosomes:
                p = math.erfc(abs(z) / math.sqrt(2))
                lines.append(f"{chrom}\t{pos}\tA\tG\t{z / 100:.6f}\t0.01\t{p:.4g}\tv{chrom}_{pos}")
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("\n".join(lines) + "\n")
    return Path(path)


def write_annotations(directory):
    """Returns the settings that use them."""
    directory = Path(directory)
    directory.mkdir(parents=True, exist_ok=True)
    genes = _list_gene_starts()
    (directory / "genes.bed").write_text("".join(f"{c}\t{s}\t{s + 20_000}\tG{c}X{n}\t0\t+\n" for c, s, n in genes))
    (directory / "active.bed").write_text("".join(f"{c}\t{s}\t{s + 350_000}\n" for c, s, n in genes if n % 2 == 0))
    sets = {f"set {rest}": [f"G{c}X{n}" for c, _, n in genes if n % 6 == rest] for rest in range(6)}
    (directory / "sets.gmt").write_text(
        "".join("\t".join([name, f"about {name}", *members]) + "\n" for name, members in sets.items())
    )
    files = {"genes": "genes.bed", "gene_sets": "sets.gmt", "scores": "active.bed"}
    return {name: directory / file for name, file in files.items()} | {"build": "GRCh37", "report": False}


def get_result_checksums(lake):
    """Return the row count and a hash of each current result, which do not depend on what the trait is called."""
    rows = lake.sql(
        "SELECT trait, method, count(*) AS n, bit_xor(hash(chrom, pos, neg_log10_p, posterior, weight)) AS content"
        " FROM results GROUP BY ALL"
    )
    return {(row["trait"], row["method"]): (row["n"], row["content"]) for row in rows.to_pylist()}


def read_all_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def corrupt_page(path):
    """Invert bytes in the first data page, without changing the file's size. Return the original content."""
    content = path.read_bytes()
    path.unlink()  # a renamed trait's files are links to the old ones
    path.write_bytes(content[:50] + bytes(byte ^ 0xFF for byte in content[50:60]) + content[60:])
    return content


@contextmanager
def simulate_full_disk(lake, monkeypatch):
    """Fail every write that would make the local `lake` larger than it is now."""
    put, capacity = LocalStore.put, sum(lake.store.list_sizes().values())

    def put_within_capacity(store, path, key):
        if sum(store.list_sizes().values()) > capacity:
            raise OSError(errno.ENOSPC, "No space left on device")
        put(store, path, key)

    with monkeypatch.context() as patch:
        patch.setattr(LocalStore, "put", put_within_capacity)
        yield


@contextmanager
def fail_after_writes(writes, monkeypatch):
    """Let the first `writes` changes reach a local lake and fail the rest, as if the process had been killed."""
    remaining = itertools.count(writes, -1)

    def fail_when_exhausted(change):
        def attempt(*arguments):
            if next(remaining) <= 0:
                raise OSError("killed")
            return change(*arguments)

        return attempt

    with monkeypatch.context() as patch, suppress(OSError, GwasprioError):
        patch.setattr(LocalStore, "put", fail_when_exhausted(LocalStore.put))
        patch.setattr(LocalStore, "delete", fail_when_exhausted(LocalStore.delete))
        yield
