"""The clustered variances, and each cluster's own cross-products, from which the small-sample ones follow."""
