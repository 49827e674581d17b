"""`fwl simulate`"""

from typing import Annotated

import typer


def simulate(
    out: Annotated[str, typer.Argument(metavar="OUT", help="A .csv or .parquet file, or - for standard output.")],
    rows: Annotated[int, typer.Option("--rows", metavar="N", min=1, help="The number of rows.")] = 500_000,
    seed: Annotated[int, typer.Option("--seed", metavar="N", min=0, max=2**32 - 1, help="The random seed.")] = 112,
    confounded: Annotated[
        bool, typer.Option("--confounded", help="Make x depend on the controls, so that the raw slope is wrong.")
    ] = False,
) -> None:
    """Write data with a known effect.

    y = 1.5 x + controls + noise. The controls are c1 to c40 (normal), c41 to c70 (Pareto) and category (31 labels).

    Examples:
      fwl simulate data.parquet
      fwl fit data.parquet --y y --treat x --controls ...
      fwl simulate - --rows 5000 --confounded | fwl fit - --y y --treat x \\
          --controls ...
    """
    from fwl_cli.analyses.simulate import simulated_frames
    from fwl_cli.data.write.output import write_frames

    write_frames(simulated_frames(rows, seed, confounded=confounded), out)
