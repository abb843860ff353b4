"""The environment of every test, and of the kernels that nbval starts."""

import os

os.environ["CLSGEO_PROGRESS"] = "0"
os.environ["CLSGEO_RESUME"] = "0"
os.environ["CLSGEO_DEVICE"] = "cpu"
