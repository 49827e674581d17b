from typing import Annotated

from fwl_cli.analyses.settings import Option
from fwl_cli.cli.options import ARGUMENTS, command
from fwl_cli.errors import InputError


@command
def simulate(
    out: Annotated[str, Option("OUT", "A .csv or .parquet file, or - for standard output.", ARGUMENTS)],
    rows: Annotated[int, Option("N", "The number of rows.")] = 500_000,
    seed: Annotated[int, Option("N", "The random seed.")] = 112,
    confounded: Annotated[bool, Option("", "Make x depend on the controls, so that the raw slope is wrong.")] = False,
) -> None:
    """Write data with a known effect.

    y = 1.5 x + controls + noise. The controls are c1 to c40 (normal), c41 to c70 (Pareto) and category (31 labels).

    Examples:
      fwl simulate data.parquet
      fwl fit data.parquet --y y --treat x --controls ...
      fwl simulate - --rows 5000 --confounded | fwl fit - --y y --treat x \\
          --controls ...
    """
    if rows < 1:
        raise InputError(f"--rows is {rows}, but must be 1 or more.")
    if not 0 <= seed < 2**32:
        raise InputError(f"--seed is {seed}, but must be from 0 to {2**32 - 1}.")
    from fwl_cli.analyses.simulate import simulated_frames
    from fwl_cli.data.write.output import write_frames

    write_frames(simulated_frames(rows, seed, confounded=confounded), out)
