"""The type of a NumPy array. Comments give its element type and shape."""

from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, Any]
