"""The difference in accuracy between two candidates on the same rows, and its interval."""

import math

import numpy as np
from msgspec import Struct

from systemone.fit.evals.metrics import Interval
from systemone.heads.calibration.maps import Floats

# The standard normal quantiles for a 95% interval, and for a test with a power of 80%.
Z_INTERVAL, Z_POWER = 1.96, 0.84


class Pair(Struct):
    """`higher` is ranked above `lower`, by `difference`."""

    higher: str
    lower: str
    difference: float
    interval: Interval
    # Whether the interval leaves out zero.
    distinct: bool
    # If it does not: about how many rows would show a difference of this size.
    rows_needed: int | None

    @classmethod
    def of(cls, higher: str, lower: str, differences: Floats, smallest: float = 1.0) -> "Pair":
        """`differences` has one for each row. `smallest` is what one answer changes in a row."""
        # As in Bonett and Price's interval, each side gets one more row in its favour. Without
        # them, as with a bootstrap, four rows that all favour one side would look like proof.
        size = max(float(np.abs(differences).max()), smallest)
        padded = np.append(differences, [size, -size])
        margin = Z_INTERVAL * padded.std() / math.sqrt(len(padded))
        low, high = np.clip(padded.mean() + np.array([-margin, margin]), -1, 1).tolist()
        difference = round(float(differences.mean()), 12) or 0.0  # a tie has no sign
        distinct, needed = low > 0, None
        if difference > 0 and not distinct:
            exact = ((Z_INTERVAL + Z_POWER) * padded.std() / difference) ** 2
            needed = int(float(f"{exact:.2g}"))
        return cls(higher, lower, difference, (low, high), distinct, needed)
