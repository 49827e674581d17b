"""One file a variance."""

from fwl_cli.records.request import Model
from fwl_cli.regression.variance.classical import Classical
from fwl_cli.regression.variance.cluster import Clustered
from fwl_cli.regression.variance.newey_west import NeweyWest
from fwl_cli.regression.variance.robust import Robust
from fwl_cli.regression.variance.sandwich import Variance

_VARIANCES: dict[str, type[Variance]] = {
    "iid": Classical,
    **dict.fromkeys(("hc0", "hc1", "hc2", "hc3"), Robust),
    "cluster": Clustered,
    "nw": NeweyWest,
}


def variance_of(model: Model) -> Variance:
    return _VARIANCES[model.se_type](model)
