# fixest.R PATH COLUMNS FORMULA VCOV [WEIGHTS] prints the coefficient on x.
arguments <- commandArgs(trailingOnly = TRUE)
path <- arguments[1]
columns <- strsplit(arguments[2], ",")[[1]]
threads <- parallel::detectCores()

data <- if (endsWith(path, ".parquet")) {
  arrow::read_parquet(path, col_select = tidyselect::all_of(columns))
} else {
  data.table::fread(path, select = columns, nThread = threads)
}
vcov <- if (startsWith(arguments[4], "~")) as.formula(arguments[4]) else arguments[4]
weights <- if (length(arguments) > 4) data[[arguments[5]]]
fit <- fixest::feols(
  as.formula(arguments[3]), data,
  vcov = vcov, weights = weights, lean = TRUE, nthreads = threads, notes = FALSE
)
cat(sprintf("%.17g\n", coef(fit)[["x"]]))
