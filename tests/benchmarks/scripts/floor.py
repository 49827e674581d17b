"""The least that a Python program on these libraries can do.

`floor.py read PATH COLUMN…` imports them and reads the columns. `floor.py copy PATH OUT` rewrites a Parquet file.
"""

import sys

import polars as pl

if __name__ == "__main__":
    action, path, *rest = sys.argv[1:]
    if action == "copy":
        pl.read_parquet(path).write_parquet(*rest)
    else:
        for library in ("numpy", "rich.table", "click"):
            __import__(library)
        scan = {"parquet": pl.scan_parquet, "arrow": pl.scan_ipc, "jsonl": pl.scan_ndjson}.get(
            path.rpartition(".")[2], pl.scan_csv
        )
        for _ in scan(path).select(rest).collect_batches():
            pass
