# sfFDR with its correction for shared samples. IN has the column z and one for each related trait; OUT gets one
# functional p-value per row.
#   Rscript sffdr.R IN OUT
suppressPackageStartupMessages({library(data.table); library(sffdr)})
arguments <- commandArgs(TRUE)
study <- fread(arguments[1])
two_sided <- function(z) pmax(2 * pnorm(-abs(z)), 1e-300)
p <- two_sided(study$z)
informative <- sapply(study[, !"z"], function(y) pmax(decorrelate_informative(study$z, y, p, two_sided(y))$p2, 1e-300))
pi0 <- fpi0est(p, pi0_model(informative, verbose = FALSE), verbose = FALSE)$fpi0
surrogate <- if (ncol(informative) == 1) informative[, 1]
fwrite(list(sffdr(p, pi0, surrogate, verbose = FALSE)$fpvalues), arguments[2])
