import numpy as np
import pyarrow as pa
import pytest

from gwasprio_dask.features.annotations import Annotations, PreparedAnnotation
from gwasprio_dask.features.preparation import PREPARERS
from gwasprio_dask.formats import reference_data
from gwasprio_dask.lake.layout import Dataset
from gwasprio_dask.lake.opening import create_store


@pytest.fixture(scope="session")
def prepare_annotation(tmp_path_factory):
    def run_preparer(kind, paths, *dependencies):
        store, dataset = create_store(tmp_path_factory.mktemp(kind)), Dataset("annotations", (kind, "id"))

        def save_table(name, table):
            store.write_table(dataset.get_file_key("annotations", name), table)

        store.write_json(dataset.manifest_key, PREPARERS[kind](save_table, paths, *dependencies))
        return PreparedAnnotation(store, dataset)

    return run_preparer


@pytest.fixture(scope="session")
def builtin_annotations(prepare_annotation):
    genes = prepare_annotation("genes", [reference_data.get_genes_path("GRCh38")])
    paths = [reference_data.get_gene_values_path(), reference_data.get_gene_collections_path()]
    return Annotations("GRCh38", genes, gene_features=prepare_annotation("gene_features", paths, genes))


@pytest.fixture(scope="session")
def simulate_associations():
    def draw_associations(mean_z, seed=0):
        """Return associations whose ranks follow `mean_z` plus independent noise of SD 1."""
        rng = np.random.default_rng(seed)
        neg_log10_p = np.logaddexp(0, mean_z + rng.standard_normal(len(mean_z)))
        variant_count = rng.integers(1, 30, len(mean_z))
        return pa.table({"gene": np.arange(len(mean_z)), "variant_count": variant_count, "neg_log10_p": neg_log10_p})

    return draw_associations
