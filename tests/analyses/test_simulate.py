import numpy as np
import polars as pl
import pytest

from fwl_cli.analyses.simulate import simulated_frames


def slopes(frame):
    design = frame.drop("y").to_dummies("category").to_numpy()
    return np.linalg.lstsq(design, frame["y"].to_numpy())[0][0], np.polyfit(frame["x"], frame["y"], 1)[0]


@pytest.mark.parametrize("rows", [1, 7, 33_333])
def test_blocks_equal_one_draw_in_the_published_order(rows):
    random, levels = np.random.RandomState(5), [f"C{number}" for number in range(31)]
    x, normals, paretos = random.normal(size=rows), random.normal(size=(rows, 40)), random.pareto(2, (rows, 30))
    labels = random.choice(levels, rows)
    controls = np.hstack([normals, paretos, labels[:, None] == np.array(sorted(levels)[1:])])
    y = 1.5 * x + controls @ random.uniform(-1, 1, 100) + random.normal(size=rows)

    frame = pl.concat(simulated_frames(rows, 5))
    assert frame["category"].to_list() == labels.tolist()
    np.testing.assert_array_equal(frame.drop("y", "category"), np.column_stack([x, normals, paretos]))
    np.testing.assert_allclose(frame["y"], y, atol=1e-11)


def test_confounding_misleads_the_raw_slope_only():
    controlled, raw = slopes(pl.concat(simulated_frames(5000, 112, confounded=True)))
    assert controlled == pytest.approx(1.5, abs=0.05)
    assert raw > 2.5
