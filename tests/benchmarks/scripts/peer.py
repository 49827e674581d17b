"""`peer.py NAME PATH MODEL_JSON` prints the treatment's coefficients. It runs in the peers' environment."""

import json
import sys

import polars as pl


def read(path, model):
    frame = (pl.read_parquet if path.endswith(".parquet") else pl.read_csv)(path, columns=model["columns"])
    return frame.with_columns(pl.col(pl.String).exclude(model["treat"]).cast(pl.Categorical).to_physical())


def formula_fit(library, frame, model):
    options = {"vcov": {"CRV1": model["cluster"]} if model["cluster"] else "HC1" if model["se"] else "iid"}
    if model["cutoff"]:
        kernel = {"lat": "lat", "lon": "lon", "cutoff": model["cutoff"], "distance": "spherical"}
        options = {"vcov": "conley", "vcov_kwargs": kernel}
    function = library.fepois if model["method"] == "poisson" else library.feols
    options |= {"weights": model["weights"], "lean": True, "copy_data": False, "store_data": False}
    fits = (function(formula, frame, **options) for formula in model["formulas"])
    return [coef for fit in fits for term, coef in fit.coef().items() if term.startswith(model["treat"])]


def double_ml(frame, model):
    """With the learner of fwl_cli/methods/dml/trees.py, and the numbers of trees at which it stops on this file."""
    from doubleml import DoubleMLData, DoubleMLPLR
    from lightgbm import LGBMRegressor
    from sklearn.base import BaseEstimator, RegressorMixin
    from sklearn.linear_model import LinearRegression

    class LineThenTrees(RegressorMixin, BaseEstimator):
        def __init__(self, trees):
            self.trees = trees

        def fit(self, x, y):
            options = {"num_leaves": 4, "min_child_samples": 40, "learning_rate": 0.4, "verbose": -1}
            options |= {"linear_tree": True, "linear_lambda": 0.1}
            self.line_ = LinearRegression().fit(x, y)
            self.rest_ = LGBMRegressor(n_estimators=self.trees, **options).fit(x, y - self.line_.predict(x))
            return self

        def predict(self, x):
            return self.line_.predict(x) + self.rest_.predict(x)

    data = DoubleMLData.from_arrays(*(frame[model[role]].to_numpy() for role in ("numbers", "y", "treat")))
    return DoubleMLPLR(data, LineThenTrees(180), LineThenTrees(160), n_folds=5).fit().coef


def dense_recipe(frame, model):
    """The full fit, then the three steps, on dense dummies."""
    import numpy as np
    from statsmodels.regression.linear_model import OLS

    controls = frame.select(model["numbers"] + model["categories"]).with_columns(one=1.0)
    controls = controls.to_dummies(model["categories"], drop_first=True).to_numpy()
    y, x = frame["y"].to_numpy(), frame["x"].to_numpy()
    OLS(y, np.column_stack([x, controls])).fit()
    return OLS(OLS(y, controls).fit().resid, OLS(x, controls).fit().resid).fit().params


if __name__ == "__main__":
    name, path, model = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
    frame = read(path, model)
    recipe = {"statsmodels": dense_recipe, "doubleml": double_ml}.get(name)
    print(*map(float, recipe(frame, model) if recipe else formula_fit(__import__(name), frame, model)))
