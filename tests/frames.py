"""Run the pipeline on a frame that is cut into batches of any size."""

from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from unittest import mock

import polars as pl

from fwl_cli import pipeline
from fwl_cli.records.request import Request


@dataclass
class FrameReader:
    schema: dict

    def read(self, part):
        return pl.DataFrame([part[name] for name in self.schema]), None

    def settle(self, evidence):
        return self


class FrameTable:
    name = "frame"
    notes = ()

    def __init__(self, frame, batch):
        self.frame, self.columns, self.estimated_rows = frame, frame.columns, frame.height
        self.parts = list(frame.iter_slices(batch)) or [frame]

    def reader(self, columns, *, categories, outcomes):
        return FrameReader({name: self.frame.schema[name] for name in columns})

    def locate(self, part, row):
        return f"row {row + 1} of its batch"


def request_for(file, **options):
    """A string stands for a list of names, where the option takes one."""
    lists = ("y", "treat", "controls", "categorical", "reference", "absorb", "instruments", "cluster", "by", "test")
    options = {
        key: value.split() if key in lists and isinstance(value, str) else value for key, value in options.items()
    }
    return Request(str(file), **{key: tuple(v) if isinstance(v, list) else v for key, v in options.items()})


@contextmanager
def reading(data, batch=10**9, held=True):
    table = FrameTable(pl.DataFrame(data), batch)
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
