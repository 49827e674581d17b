"""The variance under independent errors of one variance."""

from fwl_cli.regression.variance.sandwich import Covariance, Sandwich, Variance


class Classical(Variance):
    def covariance(self, sandwich: Sandwich) -> Covariance:
        df = sandwich.size.df
        return Covariance((sandwich.rss / df)[:, None, None] * sandwich.bread, df)
