"""One file a variance."""

from fwl_cli.records.request import Model
from fwl_cli.regression.variance.classical import Classical
from fwl_cli.regression.variance.clusters.cr1 import Clustered
from fwl_cli.regression.variance.clusters.cr2 import BellMcCaffrey
from fwl_cli.regression.variance.clusters.cr3 import Jackknife
from fwl_cli.regression.variance.conley import Conley
from fwl_cli.regression.variance.driscoll_kraay import DriscollKraay
from fwl_cli.regression.variance.newey_west import NeweyWest
from fwl_cli.regression.variance.robust import Robust
from fwl_cli.regression.variance.sandwich import Variance

_VARIANCES: dict[str, type[Variance]] = {
    "iid": Classical,
    **dict.fromkeys(("hc0", "hc1", "hc2", "hc3"), Robust),
    "cluster": Clustered,
    "cr2": BellMcCaffrey,
    "cr3": Jackknife,
    "nw": NeweyWest,
    "dk": DriscollKraay,
    "conley": Conley,
}


def variance_of(model: Model) -> Variance:
    return _VARIANCES[model.se_type](model)
