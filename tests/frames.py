"""Run the pipeline on a frame that is cut into batches of any size."""

from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from unittest import mock

import polars as pl

from fwl_cli import pipeline
from fwl_cli.data.files.sheet import Sheet
from fwl_cli.data.files.table import Table
from fwl_cli.records.request import Reading, Request


@dataclass(frozen=True)
class Rows:
    frame: pl.DataFrame
    share = 1

    def load(self, positions, hints):
        return [self.frame.to_series(position) for position in positions]

    def locate(self, row):
        return f"row {row + 1} of its batch"


def frame_table(frame, batch):
    pieces = [Rows(rows) for rows in frame.iter_slices(batch)]
    return Table("frame", [(Sheet("frame", "Arrow", frame.columns, frame.dtypes, pieces, frame.height), {})], Reading())


def request_for(file, **options):
    """A string stands for a list of names, where the option takes one."""
    lists = ("y", "treat", "controls", "categorical", "reference", "absorb", "instruments", "cluster", "by", "test")
    options = {
        key: value.split() if key in lists and isinstance(value, str) else value for key, value in options.items()
    }
    return Request(str(file), **{key: tuple(v) if isinstance(v, list) else v for key, v in options.items()})


@contextmanager
def reading(data, batch=10**9, held=True):
    table = frame_table(pl.DataFrame(data), batch)
    # A model that claims all the memory leaves none to hold batches in, so they are read again for each pass.
    streamed = nullcontext() if held else mock.patch.object(pipeline, "largest_footprint", return_value=2**60)
    with mock.patch.object(pipeline, "open_table", return_value=nullcontext(table)), streamed:
        yield


def run(data, batch=10**9, held=True, **options):
    with reading(data, batch, held):
        return pipeline.run(request_for("frame", **{"y": "y", "treat": "x"} | options))


def fit(data, **options):
    (found,) = run(data, **options).fits
    return found


def figures(found, term="x"):
    return {name: value for name, value in vars(found.fwl[term]).items() if value is not None}
