"""The gene design matrix: what is known about each gene, independently of any trait."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
lazy from scipy import sparse

from gwasprio_dask.stats.arrays import Floats, Mask

TISSUE, CELL_TYPE, GENE_SET, GENE_SCORE, CONSTRAINT = "tissue", "cell type", "gene set", "gene score", "constraint"
EXPRESSION_SUMMARY = "expression summary"


@dataclass(frozen=True, eq=False)
class GeneFeatures:
    """The columns are the numeric ones, then the gene sets. A gene's index is its row in the gene table."""

    genes: pa.Table
    columns: pa.Table
    """name, kind and scale, which is the prior SD of the column's coefficient up to a common factor."""
    values: Floats
    """Numeric columns by genes, standardised, with 0 where `is_known` is false."""
    is_known: Mask
    memberships: sparse.csr_array
    """Gene sets by genes."""

    @cached_property
    def names(self) -> list[str]:
        return list(self.columns["name"].to_pylist())

    @cached_property
    def kinds(self) -> np.ndarray:
        return np.array(self.columns["kind"].to_pylist(), dtype=str)

    @property
    def scales(self) -> Floats:
        return np.asarray(self.columns["scale"].to_numpy())

    @cached_property
    def matrix(self) -> sparse.csr_array:
        """Genes by columns, each multiplied by its scale."""
        columns = sparse.vstack([sparse.csr_array(self.values), self.memberships], format="csr", dtype=np.float32)
        columns.data *= np.repeat(self.scales, np.diff(columns.indptr))
        return columns.T.tocsr()
