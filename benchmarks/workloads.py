"""Seeded inputs of realistic size. They are cached in a directory, so that later benchmark runs reuse them."""

from dataclasses import dataclass
from pathlib import Path

import duckdb
import figwig
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gwasprio_dask.formats import reference_data
from gwasprio_dask.formats.genes.gene_sets import read_gene_sets
from gwasprio_dask.formats.genes.gene_table import read_genes
from gwasprio_dask.formats.genes.identifiers import match_genes
from gwasprio_dask.genome import get_chromosome_length
from gwasprio_dask.simulation.files import write_annotations, write_study
from gwasprio_dask.simulation.traits import simulate_trait
from gwasprio_dask.simulation.variants import AUTOSOMES, DEFAULT_BUILD

INTERVALS_PER_TRACK = 200_000


@dataclass(frozen=True)
class Workloads:
    directory: Path

    def prepare_study(self, variant_count: int) -> Path:
        """Return a gzipped GWAS-SSF file of a polygenic trait. Its annotations are in the same directory."""
        path = self.directory / str(variant_count) / "study.tsv.gz"
        if not path.exists():
            population = simulate_trait("polygenic", variant_count, seed=1)
            write_annotations(population, str(path.parent))
            write_study(population, population.draw_replicate(np.random.default_rng(1)).z, str(path))
        return path

    def prepare_biobank(self, variant_count: int, trait_count: int) -> list[Path]:
        """Return traits on one variant list, with a genetic correlation of 0.6 and partly shared samples."""
        paths = [self.directory / f"biobank_{variant_count}" / f"trait_{index}.tsv.gz" for index in range(trait_count)]
        if not paths[-1].exists():
            rng, population = np.random.default_rng(2), simulate_trait("polygenic", variant_count, seed=2)
            first_replicate = population.draw_replicate(rng)
            for path in paths:
                write_study(
                    population,
                    population.draw_related_trait(0.6**0.5, rng).draw_replicate(rng, first_replicate, 0.5).z,
                    str(path),
                )
        return paths

    def prepare_derived_table(self, variant_count: int, name: str, query: str, copy_options: str = "") -> Path:
        """Return the file `name`, with the result of `query` on the table `study`."""
        path = self.prepare_study(variant_count).with_name(name)
        if not path.exists():
            with duckdb.connect() as connection:
                connection.execute("SET enable_progress_bar = false")
                connection.read_csv(str(self.prepare_study(variant_count))).to_view("study")
                connection.execute(f"COPY ({query}) TO ? (FORMAT csv, DELIMITER '\t' {copy_options})", [str(path)])
        return path

    def prepare_genes(self) -> Path:
        path = self.directory / "genes.tsv"
        genes = pq.read_table(reference_data.get_genes_path(DEFAULT_BUILD))
        duckdb.from_arrow(genes).write_csv(str(path), sep="\t")
        return path

    def prepare_gene_sets(self, variant_count: int, count: int) -> Path:
        """Return a GMT file of `count` sets: the study's pathways, GO processes, then random sets of those sizes."""
        path = self.prepare_study(variant_count).with_name(f"{count}_sets.gmt")
        if not path.exists():
            rng, genes = np.random.default_rng(count), read_genes(reference_data.get_genes_path(DEFAULT_BUILD)).table
            members = match_genes(read_gene_sets(reference_data.get_gene_sets_path()).table, genes, "GO").table
            go_sets = (
                members.group_by("gene_set", use_threads=False).aggregate([("gene", "list")])["gene_list"].to_pylist()
            )
            lines, names = path.with_name("gene_sets.gmt").read_text().splitlines(), np.array(genes["name"])
            for index in range(count - len(lines)):
                template = go_sets[index % len(go_sets)]
                gene_indices = (
                    template if index < len(go_sets) else rng.choice(len(genes), len(template), replace=False)
                )
                lines.append("\t".join([f"set_{index}", "na", *names[gene_indices]]))
            path.write_text("\n".join(lines) + "\n")
        return path

    def prepare_track(self, index: int) -> Path:
        path = self.directory / f"track_{index}.bed.gz"
        if not path.exists():
            rng, chrom = np.random.default_rng(index), np.repeat(AUTOSOMES, INTERVALS_PER_TRACK // len(AUTOSOMES))
            start = rng.integers(0, [get_chromosome_length(name, DEFAULT_BUILD) - 3000 for name in chrom])
            table = pa.table({"chrom": chrom, "start": start, "stop": start + rng.integers(200, 3000, len(start))})
            duckdb.from_arrow(table).order("chrom, start").write_csv(str(path), sep="\t", header=False)
        return path

    def prepare_bigwig(self, base_count: int) -> Path:
        """Return a bigWig file with a score for each of the first `base_count` bases of chromosome 1."""
        path = self.directory / f"{base_count}_bases.bw"
        if not path.exists():
            values = np.random.default_rng(0).random((1, base_count))
            with figwig.BigWigWriter(path, {"chr1": get_chromosome_length("1", DEFAULT_BUILD)}) as writer:
                writer.write("chr1", [0], values)
        return path

    def prepare_ld_panel(self, variant_count: int, sample_count: int = 500) -> Path:
        """Return the prefix of PLINK files for the study's variants. Random genotypes take as long as real ones."""
        query = "SELECT chromosome, variant_id, 0, base_pair_location, effect_allele, other_allele FROM study"
        bim = self.prepare_derived_table(variant_count, "panel.bim", query, ", HEADER false")
        if not bim.with_suffix(".bed").exists():
            with bim.open() as lines:
                byte_count = sum(1 for _ in lines) * sample_count // 4
            bim.with_suffix(".fam").write_text(
                "".join(f"{sample} {sample} 0 0 0 -9\n" for sample in range(sample_count))
            )
            bim.with_suffix(".bed").write_bytes(b"\x6c\x1b\x01" + np.random.default_rng(0).bytes(byte_count))
        return bim.with_suffix("")

    def get_annotation_options(
        self, variant_count: int, gene_set_count: int = 8500, track_count: int = 8
    ) -> list[object]:
        """Return the annotation options of `run`. The scores count as one of the `track_count` tracks."""
        scores = self.prepare_study(variant_count).with_name("active.bed")
        return [
            "--gene-sets",
            self.prepare_gene_sets(variant_count, gene_set_count),
            "--scores",
            scores,
            *self.get_track_options(track_count - 1),
        ]

    def get_track_options(self, count: int) -> list[object]:
        return [argument for index in range(count) for argument in ("--track", self.prepare_track(index))]
