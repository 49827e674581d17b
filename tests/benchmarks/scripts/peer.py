"""`peer.py NAME PATH MODEL_JSON` prints the coefficient on x. It runs in the peers' environment, without fwl."""

import json
import sys

import polars as pl


def read(path, model):
    frame = (pl.read_parquet if path.endswith(".parquet") else pl.read_csv)(path, columns=model["columns"])
    return frame.with_columns(pl.col(pl.String).cast(pl.Categorical).to_physical())


def feols(library, frame, model):
    formula = "y ~ " + " + ".join(["x", *model["numbers"]])
    if effects := model["categories"] + model["absorb"]:
        formula += " | " + " + ".join(effects)
    vcov = {"CRV1": model["cluster"]} if model["cluster"] else "HC1" if model["se"] else "iid"
    fit = library.feols(
        formula, frame, vcov=vcov, weights=model["weights"], lean=True, copy_data=False, store_data=False
    )
    return fit.coef()["x"]


def dense_recipe(frame, model):
    """The full fit, then the three steps, on dense dummies."""
    import numpy as np
    from statsmodels.regression.linear_model import OLS

    controls = frame.select(model["numbers"] + model["categories"]).with_columns(one=1.0)
    controls = controls.to_dummies(model["categories"], drop_first=True).to_numpy()
    y, x = frame["y"].to_numpy(), frame["x"].to_numpy()
    OLS(y, np.column_stack([x, controls])).fit()
    return OLS(OLS(y, controls).fit().resid, OLS(x, controls).fit().resid).fit().params[0]


if __name__ == "__main__":
    name, path, model = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
    frame = read(path, model)
    print(float(dense_recipe(frame, model) if name == "statsmodels" else feols(__import__(name), frame, model)))
