"""Read access to a trait's stored gene analysis: its genes, enrichment tests and the candidate genes of its loci."""

from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from gwasprio_dask.lake.catalog import TraitSnapshot
from gwasprio_dask.lake.datasets import DatasetIndex
from gwasprio_dask.lake.layout import make_genes_dataset, make_sumstats_dataset
from gwasprio_dask.lake.manifests import GenesManifest, SumstatsManifest
from gwasprio_dask.lake.schemas import SCHEMAS_BY_TREE, TOP_GENES
from gwasprio_dask.lake.store import Store
lazy from gwasprio_dask.stats.pvalues import detect_p_value_filtering

_NOT_COMPUTED_REASON = "Genes, tissues and pathways have not been computed. `gwasprio run` computes them."
_NO_RUNS_REASON = "Genes, tissues and pathways are not tested, since no method has results. `gwasprio status` says why."


@dataclass(frozen=True)
class GeneResults:
    """The gene analysis of `snapshot`. Tables are read on first use, and are empty if there is no analysis."""

    index: DatasetIndex
    trait: str
    snapshot: TraitSnapshot

    @property
    def id(self) -> str | None:
        """Changes whenever a table or a sentence does."""
        return self.snapshot.analysis

    @cached_property
    def absence_reason(self) -> str | None:
        if self.id:
            return None
        dataset = make_sumstats_dataset(self.trait, self.snapshot.version)
        study = self.index.get_readable_manifest(dataset, SumstatsManifest)
        obstacle = find_analysis_obstacle(study) if study else None
        return obstacle or (_NOT_COMPUTED_REASON if self.snapshot.runs else _NO_RUNS_REASON)

    @cached_property
    def manifest(self) -> GenesManifest | None:
        if self.id is None:
            return None
        manifest = self.index.get_manifest(make_genes_dataset(self.trait, self.id))
        assert isinstance(manifest, GenesManifest)
        return manifest

    @property
    def description(self) -> list[str]:
        """Methods text for a paper."""
        return self.manifest.description if self.manifest else []

    @property
    def notes(self) -> list[str]:
        return self.manifest.notes if self.manifest else []

    @cached_property
    def genes(self) -> pa.Table:
        """The genes that have variants."""
        genes = self._read_table("genes")
        return genes.filter(genes["neg_log10_p"].is_valid())

    @cached_property
    def enrichment_tests(self) -> pa.Table:
        return self._read_table("enrichment_tests")

    @cached_property
    def candidate_genes(self) -> pa.Table:
        """The candidates of each distinct lead of all the snapshot's runs, by decreasing probability within a lead."""
        return self._read_table("candidate_genes")

    def select_candidates(self, loci: pa.Table) -> pa.Table:
        """Return the rows of `candidate_genes` whose lead is one of `loci`."""
        leads = set(_list_leads(loci))
        is_selected = [lead in leads for lead in _list_leads(self.candidate_genes)]
        return self.candidate_genes.filter(pa.array(is_selected, pa.bool_()))

    def add_top_genes(self, loci: pa.Table) -> pa.Table:
        """Append the `TOP_GENES` columns to `loci`, which has chrom and lead_pos. They are null for an unknown lead."""
        top_genes = self._top_genes
        rows_by_lead = {lead: row for row, lead in enumerate(_list_leads(top_genes))}
        rows = pa.array([rows_by_lead.get(lead) for lead in _list_leads(loci)], pa.int64())
        for column in TOP_GENES:
            loci = loci.append_column(column, top_genes[column.name].take(rows))
        return loci

    @cached_property
    def _top_genes(self) -> pa.Table:
        return self._read_table("top_genes")

    def _read_table(self, tree: str) -> pa.Table:
        if self.id is None:
            return SCHEMAS_BY_TREE[tree].empty_table()
        return self.index.store.read_table(make_genes_dataset(self.trait, self.id).get_file_key(tree))


def read_gene_results(store: Store, trait: str, snapshot: TraitSnapshot) -> GeneResults:
    return GeneResults(DatasetIndex(store), trait, snapshot)


def find_analysis_obstacle(study: SumstatsManifest) -> str | None:
    """Return why the genes of `study` cannot be tested, or None if they can."""
    if evidence := detect_p_value_filtering(study.p_values, study.kept):
        return f"Genes, tissues and pathways are not tested, since {evidence}. Use the full summary statistics."
    return None


def _list_leads(table: pa.Table) -> list[tuple[str, int]]:
    return list(zip(table["chrom"].to_pylist(), table["lead_pos"].to_pylist(), strict=True))
