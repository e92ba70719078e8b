"""The three methods, as steps on one chromosome or one fold. How the steps are spread is the pipeline's job."""
