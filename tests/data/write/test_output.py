import os
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import pytest

from fwl_cli.data.write.output import whole_file, write_frames
from fwl_cli.errors import InputError

FRAME = pl.DataFrame({"n": range(30_000), "^text$": ['a,"b', None, "c"] * 10_000})
needs_full_device = pytest.mark.skipif(not Path("/dev/full").exists(), reason="no /dev/full")


@pytest.mark.parametrize(("name", "read"), [("out.csv", pl.read_csv), ("out.parquet", pl.read_parquet)])
@pytest.mark.parametrize("rows", [0, FRAME.height])
def test_frames_arrive_in_order(tmp_path, name, read, rows):
    write_frames([FRAME.clear(), *FRAME.head(rows).iter_slices(700)], tmp_path / name)
    written = read(tmp_path / name)
    assert (written.columns, written.rows()) == (FRAME.columns, FRAME.head(rows).rows())
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
@pytest.mark.parametrize("fault", [KeyboardInterrupt, InputError])
def test_a_fault_leaves_the_old_file_and_nothing_else(tmp_path, name, fault):
    def frames():
        yield from FRAME.iter_slices(10_000)
        raise fault

    (tmp_path / name).write_text("old")
    with pytest.raises(fault):
        write_frames(frames(), tmp_path / name)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "old"}


@needs_full_device
@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
@pytest.mark.parametrize("copies", [1, 200])
def test_a_full_disk_is_an_input_error(tmp_path, name, copies):
    (tmp_path / name).symlink_to("/dev/full")
    with pytest.raises(InputError, match="no space left"):
        write_frames([FRAME] * copies, tmp_path / name)


@pytest.mark.parametrize("source", ["data/in.csv", "data", "data/*.csv", "**/in.csv", "soft.csv", "hard.csv"])
@pytest.mark.parametrize("target", ["data/in.csv", "data/../data/in.csv", "soft.csv", "hard.csv"])
def test_an_input_is_never_replaced(tmp_path, source, target):
    (tmp_path / "data").mkdir()
    original = tmp_path / "data/in.csv"
    original.write_text("old")
    (tmp_path / "soft.csv").symlink_to(original)
    (tmp_path / "hard.csv").hardlink_to(original)
    with pytest.raises(InputError, match="is the input"):
        write_frames([FRAME], tmp_path / target, [tmp_path / source])
    assert original.read_text() == "old"


def test_a_link_and_the_permissions_survive(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.write_text("old")
    real.chmod(0o640)
    link.symlink_to(real)
    with whole_file(link) as stream:
        stream.write(b"new")
    assert (link.is_symlink(), real.read_text(), stat.S_IMODE(real.stat().st_mode)) == (True, "new", 0o640)


def test_a_named_pipe_is_written_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor(1) as pool:
        received = pool.submit(pipe.read_text)
        write_frames([pl.DataFrame({"a": [1]})], pipe)
    assert (received.result(), pipe.is_fifo()) == ("a\n1\n", True)


@pytest.mark.parametrize("name", ["-", "/dev/stdout"])
def test_standard_output_is_appended_to(capfd, name):
    print("before")
    write_frames([pl.DataFrame({"a": [1]})], name)
    assert capfd.readouterr().out == "before\na\n1\n"


@pytest.mark.parametrize(("name", "reason"), [(".", "is a folder"), ("no/out.csv", "not exist"), ("a.xlsx", ".csv or")])
def test_an_unusable_destination_is_named(tmp_path, name, reason):
    with pytest.raises(InputError, match=reason):
        write_frames([FRAME], tmp_path / name)
