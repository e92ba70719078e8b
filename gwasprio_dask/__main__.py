"""`python -m gwasprio_dask` is the `gwasprio` command."""

from gwasprio_dask.cli.main import main

main()
