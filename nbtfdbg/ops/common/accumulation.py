"""Why combining several elements into one, as scatters and segment reductions do, went wrong."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nbtfdbg.graph.errors import Element
from nbtfdbg.graph.faults import Explanation, Fault, format_number
from nbtfdbg.graph.fixes import Fix


def explain_combination(fault: Fault, combine: str, terms: Sequence[Element]) -> Explanation | None:
    """`terms` are the input elements that `combine` ("add", "sub" or "mul") made the fault of."""
    if combine not in ("add", "sub", "mul") or not terms:
        return None

    def quoted(term: Element) -> str:
        return f"{fault.quote(term)} = {format_number(fault.at(term))}"

    by_size = sorted(terms, key=lambda term: abs(fault.at(term)))
    smallest, largest = by_size[0], by_size[-1]
    infinite = [term for term in terms if math.isinf(fault.at(term))]
    if not infinite:
        fix = Fix("scale_or_widen_terms")
        if combine == "mul":
            fix = Fix("add_logarithms")
        reason = (
            f"the {'product' if combine == 'mul' else 'sum'} of {len(terms)} values, the largest "
            f"of them {quoted(largest)}, does not fit {fault.result.dtype.name}"
        )
        return Explanation(reason, fix, [largest], overflow=True)
    fix = Fix("finite_term")
    if not math.isnan(fault.value):
        return Explanation(f"it took in {quoted(largest)}", fix, [largest])
    if combine == "mul":
        reason = f"it multiplied {quoted(largest)} by {quoted(smallest)}"
        return Explanation(reason, fix, [largest, smallest])
    by_value = sorted(infinite, key=fault.at)
    pair = list(dict.fromkeys([by_value[-1], by_value[0]]))
    return Explanation(f"opposite infinities met: {' and '.join(map(quoted, pair))}", fix, pair)
