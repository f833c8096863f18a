"""What a report says of prediction intervals."""

import pandas as pd

from daskforest.errors import counted
from daskforest.evaluation.coverage import USUAL, Coverage, ends
from daskforest.report.tables import aligned

TITLE = "Prediction intervals"
BANDS_TITLE = f"The {USUAL:.0%} interval, by the size of the prediction"
_ROWS = {"oob": "out-of-bag row", "validation": "validation row"}
_FEW_ROWS = 200  # The 99% interval needs as many.


def by_level(coverage: Coverage) -> pd.DataFrame:
    rows = [
        {
            "Interval": f"{own['level']:.0%}",
            "Quantiles": "{} to {}".format(*ends(own["level"])),
            "Coverage": f"{own['coverage']:.1%}",
            "Typical width": own["width"],
        }
        for own in coverage["levels"]
    ]
    return aligned(pd.DataFrame(rows))


def by_band(coverage: Coverage) -> pd.DataFrame:
    rows = [
        {
            "Rows": f"{own['share']:.0%}",
            "Prediction": own["prediction"],
            "Lower end": own["lower"],
            "Upper end": own["upper"],
            "Coverage": f"{own['coverage']:.1%}",
        }
        for own in coverage["bands"]
    ]
    return aligned(pd.DataFrame(rows))


def caveat(coverage: Coverage) -> str:
    rows = counted(coverage["rows"], _ROWS[coverage["fitted_on"]])
    text = (
        f"The coverage comes from the {rows} that fitted the intervals, so it is no test of them. "
        "daskforest evaluate measures it on new rows."
    )
    if coverage["rows"] < _FEW_ROWS:
        text += " With so few rows, the wider intervals span the target's whole range."
    return text
