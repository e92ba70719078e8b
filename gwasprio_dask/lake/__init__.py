"""The data lake: storage backends, key layout, catalog and SQL views. No other package accesses S3."""
