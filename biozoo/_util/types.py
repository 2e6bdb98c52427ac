"""The type aliases that several packages share."""

import os
from typing import Any

StrPath = str | os.PathLike[str]
Tensor = Any  # of whichever backend Keras runs on
Size = tuple[int, int]  # height, width
Shape = tuple[int, int, int]  # height, width, channels
