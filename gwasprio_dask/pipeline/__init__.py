"""The stages of a run and their Dask task graphs. Start reading at `run.py`."""
