import numpy as np
import pytest

from patchwire.hw.logic.bit_heap import LUT_INPUTS, SignNetwork


@pytest.mark.parametrize("seed", range(60))
def test_network_computes_the_signs_of_its_matrix(seed):
    rng = np.random.default_rng(seed)
    bits, signed, max_weight = int(rng.integers(1, 5)), bool(seed % 2), 2 ** rng.integers(4)
    matrix = rng.integers(-max_weight, max_weight + 1, rng.integers(1, 14, 2))
    matrix *= rng.random(matrix.shape) < rng.random() + 0.2
    low = -signed * 2 ** (bits - 1)
    high = low + 2**bits - 1
    noise = rng.integers(low, high + 1, (matrix.shape[1], 300))
    values = np.hstack([noise, *(np.where(sign * matrix.T > 0, high, low) for sign in (1, -1))])

    network = SignNetwork(matrix, bits, signed)
    cell_values = [value >> bit & 1 for value in values for bit in range(bits)]
    for cell in network.cells[network.input_count :]:
        assert len(cell.operands) <= LUT_INPUTS
        assert all(network.cells[operand].level < cell.level for operand in cell.operands)
        index = sum(
            (cell_values[cell] << bit for bit, cell in enumerate(cell.operands)), 0 * values[0]
        )
        cell_values.append(np.array(cell.table)[index])
    np.testing.assert_array_equal(
        [cell_values[output] for output in network.outputs], matrix @ values > 0
    )


def test_negated_rows_share_full_adders():
    row = np.array([1, -1, 1, 1, -1, 1, -1, -1, 1])
    one_row, two_rows = (SignNetwork(np.array(rows), 1, False) for rows in ([row], [row, -row]))
    assert len(two_rows.cells) - len(one_row.cells) <= 2
