# estimatr.R PATH Y TREATMENT CONTROL… prints Lin's estimate.
arguments <- commandArgs(trailingOnly = TRUE)
data <- arrow::read_parquet(arguments[1], col_select = tidyselect::all_of(arguments[-1]))
fit <- estimatr::lm_lin(reformulate(arguments[3], arguments[2]), reformulate(arguments[-(1:3)]), data)
cat(sprintf("%.17g\n", coef(fit)[[arguments[3]]]))
