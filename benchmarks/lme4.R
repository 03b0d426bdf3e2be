# A mixed model in lme4. Arguments: a file of float64 columns, their names, those that are factors, and a formula.
suppressMessages(library(lme4))
arguments <- commandArgs(trailingOnly = TRUE)
columns <- strsplit(arguments[2], ",")[[1]]
values <- readBin(arguments[1], "double", file.size(arguments[1]) / 8)
table <- setNames(as.data.frame(matrix(values, ncol = length(columns))), columns)
rm(values)
for (name in strsplit(arguments[3], ",")[[1]]) table[[name]] <- factor(as.integer(table[[name]]))

# The check of the derivatives after the fit is no part of fitting, so it is left out of the time.
control <- lmerControl(calc.derivs = FALSE, check.nobs.vs.nRE = "ignore")
fit <- system.time(model <- lmer(as.formula(arguments[4]), data = table, control = control))
variances <- paste(format(subset(as.data.frame(VarCorr(model)), is.na(var2))$vcov, digits = 10), collapse = ",")
cat(sprintf('{"fit": %f, "variances": [%s]}\n', fit[["elapsed"]], variances))
