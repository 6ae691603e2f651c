import numpy as np
import polars as pl
import pytest

import polars_mine as pm


def generate_bags(row_count, term_count):
    rng = np.random.default_rng(0)
    counts = rng.poisson(2 / np.arange(1, term_count + 1) ** 0.7, (row_count, term_count))
    entries = [[{"word": int(i), "count": int(row[i])} for i in row.nonzero()[0]] for row in counts]
    return counts, pl.DataFrame({"bag": entries})


@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("shape", [(60, 10), (10, 60), (320, 350)], ids=str)
def test_scores_equal_a_dense_svd(shape, center):
    counts, frame = generate_bags(*shape)
    centered = counts - center * counts.mean(axis=0)
    _, singular_values, axes = np.linalg.svd(centered, full_matrices=False)
    axes = axes[:3] * np.sign(axes[range(3), np.abs(axes[:3]).argmax(axis=1)])[:, None]
    options = {"n_components": 3, "center": center, "as_array": True}
    model = frame.mine.fit(pm.PCA("bag", **options))
    for result in (frame.mine.pca("bag", **options), frame.mine.apply(model)):
        np.testing.assert_allclose(result["pc"].to_numpy(), centered @ axes.T, atol=1e-7)
    summary = model.summary()
    ratios = singular_values**2 / (singular_values**2).sum()
    np.testing.assert_allclose(summary["explained_ratio"], ratios[:3])
    assert summary["terms"].list.first().to_list() == np.abs(axes).argmax(axis=1).tolist()


def test_unseen_items_and_components_beyond_the_rank_contribute_zero():
    model = pl.DataFrame({"items": [["a"], ["b"]]}).mine.fit(pm.PCA("items", n_components=2))
    result = pl.DataFrame({"items": [["a", "new"], None]}).mine.apply(model)
    assert result.select("pc1", "pc2").rows() == [(pytest.approx(0.5**0.5), 0), (None, None)]


def test_integer_vectors_are_not_read_as_items():
    with pytest.raises(ValueError, match=r"to_array\(2\)"):
        pl.DataFrame({"v": [[3, 1], [0, 0]]}).mine.pca("v", n_components=1)


def test_dense_scores_as_an_array_equal_the_columns_and_invert():
    frame = pl.DataFrame(np.random.default_rng(0).normal(size=(20, 3)), ["x", "y", "z"])
    model = frame.mine.fit(pm.PCA(frame.columns, as_array=True, name="scores"))
    result = frame.mine.apply(model)
    expected = frame.mine.pca(frame.columns).select("pc1", "pc2", "pc3")
    np.testing.assert_allclose(result["scores"].to_numpy(), expected)
    np.testing.assert_allclose(model.invert(result.select("scores")), frame)
