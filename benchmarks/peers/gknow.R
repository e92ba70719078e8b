# The job of `gwasprio run --method gknow` in tuned R: data.table, locfdr, sparse glmnet, the same folds, two cores.
#   Rscript gknow.R STUDY GENES GENE_SETS OUT [CHECKOUT]
# Given a checkout of GKnowMTest, it times that package's prior.adjust on the same classes instead, and prints seconds.
suppressPackageStartupMessages({library(data.table); library(Matrix); library(glmnet); library(locfdr); library(parallel)})
arguments <- commandArgs(TRUE)
setDTthreads(2)
SPAN <- 1e9

study <- fread(cmd = paste("gzip -dc", shQuote(arguments[1])), showProgress = FALSE)
study[, z := -qnorm(-neg_log_10_p_value * log(10), log.p = TRUE)]
genes <- fread(arguments[2])[chrom %in% 1:22]
lines <- strsplit(readLines(arguments[3]), "\t", fixed = TRUE)
members <- data.table(set = rep(seq_along(lines), lengths(lines) - 2), gene = match(unlist(lapply(lines, `[`, -(1:2))), genes$name))
members <- members[!is.na(gene)]

# Genes' windows cut the genome into segments, and segments with the same sets form a class.
first <- genes[, as.numeric(chrom) * SPAN + first_base - ifelse(strand == "-", 1e5, 2.5e5)]
past <- genes[, as.numeric(chrom) * SPAN + last_base + ifelse(strand == "-", 2.5e5, 1e5) + 1]
cuts <- sort(unique(c(0, first, past)))
sizes <- match(past, cuts) - match(first, cuts)
covers <- sparseMatrix(sequence(sizes, match(first, cuts)), rep(seq_along(first), sizes), dims = c(length(cuts), nrow(genes)))
by_segment <- (covers %&% sparseMatrix(members$gene, members$set, dims = c(nrow(genes), length(lines)))) * 1
signature <- as.numeric(by_segment %*% runif(ncol(by_segment)))
design <- by_segment[!duplicated(signature), ]
study[, class := match(signature, unique(signature))[findInterval(chromosome * SPAN + base_pair_location, cuts)]]

if (length(arguments) == 5) {
  for (file in c("annotatedSNPset-class.R", "prior.adjust.R")) source(file.path(arguments[5], "R", file))
  study <- study[is.finite(z)]
  used <- sort(unique(study$class))
  p <- data.frame(pvalue = 10^-study$neg_log_10_p_value, row.names = study$variant_id)
  counts <- c(used_ob = 1, no_eq_class = length(used), no_of_anno = ncol(design))
  classes <- annotatedSNPset(p, match(study$class, used), list(as.matrix(design[used, ])), NULL, list(ob_dim = counts))
  cat(system.time(prior.adjust(p, classes, "Reg", "quad.wt", verbose = FALSE))[["elapsed"]], "\n")
  quit()
}

study[, fold := c(1:5, 5:1)[(chromosome - 1) %% 10 + 1]]
study[, stretch := chromosome * 32L + base_pair_location %/% 10000000L]
fitting <- study[, is.finite(z) & !(chromosome == 6 & between(base_pair_location, 25e6, 34e6))]

fit_fold <- function(held_out) {
  training <- study[fitting & fold != held_out, .(z = pmin(z, 8), class, stretch)]
  training[, psi := 1 - suppressWarnings(locfdr(z, nulltype = 0, plot = 0))$fdr]
  mean_z <- weighted.mean(training$z, training$psi)
  sd_z <- max(sqrt(weighted.mean((training$z - mean_z)^2, training$psi)), 1)
  rows <- training[, .(n = .N, psi = mean(psi)), .(class, stretch)]
  x <- design[rows$class, ]
  found <- function(log_weight, n, psi) {
    weight <- exp(log_weight - max(log_weight))
    sum(n * psi * pnorm((mean_z + qnorm(5e-8 * weight / weighted.mean(weight, n))) / sd_z))
  }
  lasso <- function(keep) {
    y <- cbind(1 - rows$psi, rows$psi)[keep, ]
    glmnet(x[keep, ], y, "binomial", weights = rows$n[keep], nlambda = 10, lambda.min.ratio = 0.8^9)
  }
  whole <- lasso(rep(TRUE, nrow(rows)))
  set.seed(1)
  scores <- replicate(10, {
    test <- rows$stretch %in% sample(unique(rows$stretch), uniqueN(rows$stretch) / 2)
    apply(predict(lasso(!test), x[test, ], s = whole$lambda), 2, found, rows$n[test], rows$psi[test])
  })
  log_odds <- as.numeric(predict(whole, design, s = whole$lambda[which.max(rowMeans(scores))]))
  points <- data.table(x = round(log_odds[rows$class], 2), n = rows$n)[, .(n = sum(n)), x]
  cubic <- function(shape, x) drop(outer(pmin(pmax(x, min(points$x)), max(points$x)) - mean(points$x), 1:3, `^`) %*% shape)
  shape <- optim(c(1, 0, 0), function(shape) -found(cubic(shape, points$x), points$n, plogis(points$x)))$par
  list(log_odds = log_odds, weight = exp(cubic(shape, log_odds)), mean = mean_z, sd = sd_z)
}

fits <- mclapply(1:5, fit_fold, mc.cores = 2)
study[, c("prior", "weight", "posterior") := {
  fit <- fits[[fold]]
  weight <- pmax(fit$weight[class] / mean(fit$weight[class]), 0.1)
  ratio <- dnorm(z, fit$mean, fit$sd, log = TRUE) - dnorm(z, log = TRUE)
  list(plogis(fit$log_odds[class]), weight / mean(weight), plogis(fit$log_odds[class] + ratio))
}, fold]
study[, weighted_p := pmin(10^-neg_log_10_p_value / weight, 1)]
fwrite(study[, .(chromosome, base_pair_location, variant_id, effect_allele, other_allele, neg_log_10_p_value, prior, posterior, weight, weighted_p)], arguments[4])
