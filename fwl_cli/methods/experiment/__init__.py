"""Lin's (2013) regression for a randomized experiment: the arms, the centred controls, and their products."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import ClassVar

from fwl_cli.batch import Floats, Sample
from fwl_cli.distributions import t_critical
from fwl_cli.errors import InputError
from fwl_cli.methods import Answer, Command, Method
from fwl_cli.methods.experiment.arms import Arms, arms_of, default_reference
from fwl_cli.methods.experiment.controls import Controls, centred_controls
from fwl_cli.methods.experiment.randomization import balance_test, split_p
from fwl_cli.records.request import Model, Request, term_name, union
from fwl_cli.records.result import ArmEstimate, Caution, Estimate, Fit, Readout
from fwl_cli.regression.fitted import Fitted
from fwl_cli.report.views.readings import logarithm_of

CLEAR_OF_ZERO = 3  # SEs; nearer than this, a ratio is far from normal and the delta method fails
BROKEN_SPLIT = 0.001


class Experiment(Method):
    default_se = "hc2"
    refused_options: ClassVar[Mapping[str, str]] = {
        "absorb": "every control has its own slope in each arm. Name strata in --controls, and in --categorical "
        "if they are numbered. For one effect common to all strata, use --method ols.",
        "instruments": "it estimates the effect of assignment. For the effect of uptake, use --method ols.",
        "no_intercept": "the intercept is the reference arm's mean. Leave it out.",
        "extra_df": "it needs the controls themselves. Fit the original file.",
    }
    without_scatter = "an arm's rows all have one value of the treatment"
    refused_commands: ClassVar[Mapping[Command, str]] = {
        "explain": "it asks what confounds a treatment, and a randomized one has no confounder. `fwl fit` gives "
        "the balance test; for influential rows, use --method ols.",
        "residualize": "each arm has its own slopes, so the residuals would not give its estimate or lift again. "
        "Use --method ols for the outcome net of the controls.",
    }

    def prepare(self, request: Request, command: Command) -> Request:
        if request.split and (len(request.split) < 2 or not all(0 < share < math.inf for share in request.split)):
            raise InputError("--split takes a positive share for each arm, the reference first, as in --split 1 1.")
        if len(request.cluster) == 1 and "," not in request.cluster[0] and not request.se:
            request = replace(request, se="cr2")
        return super().prepare(request, command)

    def shares_samples(self, model: Model) -> bool:
        return not model.own_controls

    def model_for(self, model: Model, outcomes: Sequence[str]) -> Model:
        if len(model.treat) != 1 or len(model.treat[0]) != 1:
            raise InputError(
                "--method experiment takes one column of arms in --treat. Join crossed treatments into one "
                "category with --derive, or compare groups with --by."
            )
        if model.absorb:  # An item of --steps or --optional.
            raise InputError(f"--method experiment absorbs nothing: {self.refused_options['absorb']}")
        if of_controls := model.reference.keys() - model.treat[0]:
            raise InputError(
                f"--reference names the control '{min(of_controls)}', but --method experiment centres its controls, "
                "so that no level is a reference. Leave it out."
            )
        others = set(union(model.own_controls.values())).difference(model.own_controls.get(outcomes[0], ()))
        return replace(model, controls=tuple(term for term in model.controls if term_name(term) not in others))

    def optional_columns(self, model: Model) -> Collection[str]:
        return set(union(model.controls)).difference(replace(model, controls=()).columns)

    def fit(self, model: Model, sample: Sample) -> Answer:
        arms = arms_of(model, sample)
        controls = centred_controls(model, sample, arms)
        lin = replace(
            model,
            controls=(*((name,) for name in controls.names), *((arms.of.name, name) for name in controls.crossed)),
            reference=model.reference or default_reference(model, arms, sample),
        )
        fitted = Fitted(lin, controls.sample)
        readout = _Reader(fitted, arms, controls)
        return Answer([readout(each) if isinstance(each, Fit) else each for each in fitted.estimate()], fitted)


class _Reader:
    """Adds to the record of Lin's regression what an experimenter reads."""

    def __init__(self, fitted: Fitted, arms: Arms, controls: Controls) -> None:
        self.fitted, self.arms, self.controls = fitted, arms, controls
        self.balance = balance_test(arms, controls)

    def __call__(self, fit: Fit) -> Fit:
        model, arms, controls = self.fitted.model, self.arms, self.controls
        reference = fit.treatments[arms.of.name].reference or arms.labels[0]
        mean, vcov = self.fitted.constant(fit.outcome)  # The controls are centred, so it is the adjusted mean.
        # A ratio of logarithms depends on the units, and would pass for the change in the outcome itself.
        base = None if logarithm_of(model, fit.outcome) or mean <= CLEAR_OF_ZERO * math.sqrt(vcov[-1, -1]) else mean
        split, warnings = split_p(model, arms, reference) if model.split else None, list(fit.warnings)
        if split is not None and split < BROKEN_SPLIT:
            message = f"The arms' sizes contradict --split (p = {split:.2g}), so assignment or logging may be broken."
            warnings.append(Caution("split_mismatch", message))
        return replace(
            fit,
            controls=controls.uses,
            # Controls that are missing together have the same indicator, which is no news.
            dropped_controls={name: why for name, why in fit.dropped_controls.items() if name not in controls.flags},
            estimate={
                term: _with_lift(each, fit.raw.get(term), base, vcov[[i, -1]][:, [i, -1]], model.level)
                for i, (term, each) in enumerate(fit.estimate.items())
            },
            split_p=split,
            experiment=Readout(
                reference=reference,
                adjusted_mean=mean,
                adjusted_mean_se=math.sqrt(vcov[-1, -1]),
                clusters=dict(zip(arms.labels, arms.units.tolist(), strict=True))
                if arms.of_cluster is not None
                else None,
                balance=self.balance,
                filled=controls.filled,
                without_products=tuple(
                    name for name in controls.names if name not in (*controls.crossed, *fit.dropped_controls)
                ),
            ),
            warnings=tuple(warnings),
        )


def _with_lift(effect: Estimate, raw: Estimate | None, mean: float | None, vcov: Floats, level: float) -> ArmEstimate:
    """`vcov` (2, 2) is that of the effect and the reference arm's `mean`, which is None where lift is undefined."""
    lift = se = low = high = None
    if mean is not None:
        lift = effect.coef / mean
        se = math.sqrt(max(vcov[0, 0] - 2 * lift * vcov[0, 1] + lift**2 * vcov[1, 1], 0)) / mean
        if effect.df is not None:
            margin = t_critical(level, effect.df) * se
            low, high = lift - margin, lift + margin
    removed = 1 - (effect.se / raw.se) ** 2 if raw and raw.se else None
    return ArmEstimate(
        **vars(effect), lift=lift, lift_se=se, lift_ci_low=low, lift_ci_high=high, variance_removed=removed
    )


METHOD = Experiment()
