"""Where the LU factors of a sparse Jacobian have entries."""

from collections.abc import Iterable


def factor_pattern(entries: Iterable[tuple[int, int]], n: int) -> tuple[list[int], list[list[int]]]:
    """An elimination order with little fill-in, and each row's columns in that order.

    Pivots are taken from the diagonal, by Markowitz's rule. The columns include the fill-in and
    the diagonal.
    """
    rows: list[set[int]] = [{i} for i in range(n)]
    columns: list[set[int]] = [{i} for i in range(n)]
    for i, j in entries:
        rows[i].add(j)
        columns[j].add(i)
    filled = [set(row) for row in rows]
    order, left = [], set(range(n))
    while left:
        pivot = min(left, key=lambda k: ((len(rows[k]) - 1) * (len(columns[k]) - 1), k))
        left.remove(pivot)
        order.append(pivot)
        below, beside = columns[pivot] - {pivot}, rows[pivot] - {pivot}
        for i in below:
            rows[i] = (rows[i] | beside) - {pivot}
            filled[i] |= beside
        for j in beside:
            columns[j] = (columns[j] | below) - {pivot}
    rank = {state: position for position, state in enumerate(order)}
    return order, [sorted(filled[i], key=rank.__getitem__) for i in order]
