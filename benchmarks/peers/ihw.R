# IHW with chromosome folds. IN has the columns chrom, p and covariate. OUT gets the weights learned for Bonferroni's
# procedure at 5e-8 and, given a rate FDR, in a second column those for Benjamini and Hochberg's.
#   Rscript ihw.R IN OUT [FDR]
suppressPackageStartupMessages({library(data.table); library(IHW)})
arguments <- commandArgs(TRUE)
study <- fread(arguments[1])
folds <- c(1:5, 5:1)[(match(study$chrom, sort(unique(study$chrom))) - 1) %% 10 + 1]
learn <- function(alpha, type) weights(ihw(study$p, study$covariate, alpha, adjustment_type = type, folds = folds, nbins = 10))
learned <- list(learn(5e-8 * nrow(study), "bonferroni"))
if (length(arguments) == 3) learned[[2]] <- learn(as.numeric(arguments[3]), "BH")
fwrite(learned, arguments[2])
