# The additive workload in mgcv. Arguments: a file of float64 columns, their names, the rows to predict and the family.
suppressMessages(library(mgcv))
arguments <- commandArgs(trailingOnly = TRUE)
columns <- strsplit(arguments[2], ",")[[1]]
values <- readBin(arguments[1], "double", file.size(arguments[1]) / 8)
table <- setNames(as.data.frame(matrix(values, ncol = length(columns))), columns)
rm(values)
for (name in c("g0", "g1", "g2")) table[[name]] <- factor(as.integer(table[[name]]))

terms <- c(sprintf("s(x%d, bs = 'ps', k = 20)", 0:7), sprintf("s(g%d, bs = 're')", 0:2))
fit <- system.time(model <- bam(reformulate(terms, "t"), arguments[4], data = table, discrete = TRUE, nthreads = 2))
new <- table[seq_len(as.integer(arguments[3])), ]
predicting <- system.time(predicted <- predict(model, new, se.fit = TRUE, n.threads = 2))

listed <- function(values) paste(format(values[1:1000], digits = 10), collapse = ",")
cat(sprintf(
  '{"fit": %f, "predict": %f, "mean": [%s], "se": [%s]}\n',
  fit[["elapsed"]], predicting[["elapsed"]], listed(predicted$fit), listed(predicted$se.fit)
))
