# fixest.R PATH COLUMNS FUNCTION FORMULA TREATMENT VCOV [WEIGHTS] prints the treatment's coefficients.
# A number as VCOV is Conley's cutoff in km.
arguments <- commandArgs(trailingOnly = TRUE)
path <- arguments[1]
columns <- strsplit(arguments[2], ",")[[1]]
threads <- parallel::detectCores()

data <- if (endsWith(path, ".parquet")) {
  arrow::read_parquet(path, col_select = tidyselect::all_of(columns))
} else {
  data.table::fread(path, select = columns, nThread = threads)
}
vcov <- arguments[6]
if (startsWith(vcov, "~")) {
  vcov <- as.formula(vcov)
} else if (grepl("^[0-9]", vcov)) {
  vcov <- fixest::vcov_conley(lat = "lat", lon = "lon", cutoff = as.numeric(vcov), distance = "spherical")
}
weights <- if (length(arguments) > 6) data[[arguments[7]]]
fits <- getExportedValue("fixest", arguments[3])(
  as.formula(arguments[4]), data,
  vcov = vcov, weights = weights, lean = TRUE, nthreads = threads, notes = FALSE
)
for (fit in if (inherits(fits, "fixest_multi")) as.list(fits) else list(fits)) {
  cat(sprintf("%.17g\n", coef(fit)[startsWith(names(coef(fit)), arguments[5])]), sep = "")
}
