"""Features that a prior is fitted on: genes, tracks, built-in data and covariates of the study."""
