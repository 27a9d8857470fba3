"""Sparse codes of many patches, by coordinate descent."""

import numpy as np
from numba import njit

TOLERANCE = 1e-4
_MAX_SWEEP_COUNT = 100_000


def compute_lasso_codes(
    patches: np.ndarray, bases: np.ndarray, penalty: float, tolerance: float = TOLERANCE
) -> np.ndarray:
    """Return the codes a of each patch p that minimise ½‖a·bases − p‖² + penalty·‖a‖₁.

    The optimality conditions hold to within ``tolerance`` × ``penalty``.
    """
    bases = bases.astype(np.float64)
    codes = np.zeros((len(patches), len(bases)))
    _run_coordinate_descent(
        patches @ bases.T, bases @ bases.T, float(penalty), tolerance * penalty, codes
    )
    return codes


@njit(cache=True, nogil=True, fastmath=True)
def _run_coordinate_descent(
    correlations: np.ndarray, gram: np.ndarray, penalty: float, tolerance: float, codes: np.ndarray
) -> None:
    """``correlations`` holds each basis's inner product with each patch's residual."""
    for row in range(len(codes)):
        correlation, code = correlations[row], codes[row]
        for _ in range(_MAX_SWEEP_COUNT):
            has_converged = True
            for j in range(len(code)):
                if code[j] == 0:
                    violation = abs(correlation[j]) - penalty
                else:
                    violation = abs(correlation[j] - np.copysign(penalty, code[j]))
                if violation > tolerance:
                    has_converged = False
                    unpenalised = correlation[j] + gram[j, j] * code[j]
                    new_code = (
                        np.copysign(max(abs(unpenalised) - penalty, 0), unpenalised) / gram[j, j]
                    )
                    change, code[j] = new_code - code[j], new_code
                    for k in range(len(correlation)):
                        correlation[k] -= change * gram[j, k]
            if has_converged:
                break
