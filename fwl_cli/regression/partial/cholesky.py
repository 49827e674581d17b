"""Cholesky factors in the form that the engine uses: the inverse, which makes columns orthonormal."""

import numpy as np

from fwl_cli.batch import Floats, Mask


def inverse_root(gram: Floats) -> Floats:
    """The upper-triangular R with R' gram R = I, so that R R' is the inverse of `gram`."""
    if len(gram) == 1 and gram[0, 0] > 0:
        return gram**-0.5
    # An upper triangle is inverted without row exchanges, and so alike in any units.
    return np.linalg.inv(np.linalg.cholesky(gram).T).astype(float, copy=False)


def inverse(gram: Floats) -> Floats:
    if len(gram) == 1:
        return 1 / gram
    root = inverse_root(gram)
    return root @ root.T


def ordered_root(gram: Floats, floor: Floats) -> tuple[Floats, Mask]:
    """`inverse_root` for columns that may be dependent, and which columns stand.

    A column stands if what the earlier ones leave of its sum of squares exceeds its `floor`. One that does not is
    never used to reduce a later one, and its column of R, with a unit diagonal, forms what is left of it.
    """
    size = len(gram)
    if size == 1:
        stands = gram[0] > floor
        return gram**-0.5 if stands[0] else np.ones((1, 1)), stands
    try:
        root = inverse_root(gram)
        if (root.diagonal() ** -2 > floor).all():
            return root, np.ones(size, bool)
    except np.linalg.LinAlgError:
        pass
    if (gram.diagonal() <= floor).all():
        return np.eye(size), np.zeros(size, bool)
    half = size // 2
    first, first_stands = ordered_root(gram[:half, :half], floor[:half])
    loadings = first[:, first_stands].T @ gram[:half, half:]
    second, second_stands = ordered_root(gram[half:, half:] - loadings.T @ loadings, floor[half:])
    root = np.zeros((size, size))
    root[:half, :half], root[half:, half:] = first, second
    root[:half, half:] = -first[:, first_stands] @ loadings @ second
    return root, np.concatenate([first_stands, second_stands])
