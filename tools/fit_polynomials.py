"""Print the coefficients in tilewright/devices/cpu/code/approximations.py.

Each is a weighted minimax fit by Lawson's iteration. The coefficients are rounded one at a time, lowest first, and
the rest are fitted again, so that the later ones make up for the rounding.
"""

import math

import numpy as np

erf, erfc = np.vectorize(math.erf), np.vectorize(math.erfc)


def points(low, high):
    return (low + high) / 2 + (high - low) / 2 * np.cos(np.pi * (np.arange(2000) + 0.5) / 2000)


def minimax(basis, values):
    emphasis = np.ones(len(values))
    for _ in range(400):
        solution = np.linalg.lstsq(basis * np.sqrt(emphasis)[:, None], values * np.sqrt(emphasis))[0]
        emphasis *= np.abs(basis @ solution - values) + 1e-30
        emphasis /= emphasis.sum()
    return solution


def fit(name, x, values, weight, terms, dtype=np.float32):
    """`weight` turns an error in the polynomial into a relative error in the function that uses it."""
    basis = np.vander(x, terms, increasing=True) * weight[:, None]
    residual, coefficients = values * weight, []
    for term in range(terms):
        coefficients.append(dtype(minimax(basis[:, term:], residual)[0]))
        residual = residual - float(coefficients[-1]) * basis[:, term]
    print(f"{name} = ({', '.join(map(str, coefficients))})  # {np.abs(residual).max():.1e}")


def main():
    r = points(-0.3467, 0.3467)
    fit("_EXP", r, (np.expm1(r) - r) / r**2, r**2 / np.abs(np.expm1(r)), 5)
    a = points(0, 3.93)
    fit("_ERF", a, np.log(erfc(a)) / a + 1, a * erfc(a) / erf(a), 9)
    r = points(math.sqrt(0.5) - 1, math.sqrt(2) - 1)
    fit("_LOG", r, (np.log1p(r) - r) / r**2, r**2 / np.abs(np.log1p(r)), 9)
    r = points(0, math.pi / 2)
    fit("_SIN", r**2, (np.sin(r) - r) / r**3, r**3 / np.sin(r), 4)
    s = points(0, 0.1716)
    fit("_WIDE_LOG2", s**2, 2 * np.arctanh(s) / s / math.log(2), np.full_like(s, math.log(2) / 2), 5, np.float64)
    r = points(-0.5, 0.5)
    fit("_WIDE_EXP2", r, np.expm1(r * math.log(2)) / r, np.abs(r) / 2**r, 7, np.float64)


if __name__ == "__main__":
    main()
