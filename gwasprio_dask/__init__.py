"""Recover and rank GWAS loci with pathway and functional priors."""

from gwasprio_dask.errors import FitError, GwasprioError, GwasprioWarning, InputError, LakeError
from gwasprio_dask.settings import Settings, Trait
lazy from gwasprio_dask.api.inspect import Inspection, inspect
lazy from gwasprio_dask.api.lake import Lake, open_lake
lazy from gwasprio_dask.api.run import Outcome, ingest, run, run_config, run_traits
lazy from gwasprio_dask.simulation.files import simulate

__all__ = [
    "FitError",
    "GwasprioError",
    "GwasprioWarning",
    "InputError",
    "Inspection",
    "Lake",
    "LakeError",
    "Outcome",
    "Settings",
    "Trait",
    "ingest",
    "inspect",
    "open_lake",
    "run",
    "run_config",
    "run_traits",
    "simulate",
]
