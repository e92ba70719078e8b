"""The Python API, which the command line also uses."""
