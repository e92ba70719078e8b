"""Statistical kernels on NumPy arrays. They perform no I/O."""
