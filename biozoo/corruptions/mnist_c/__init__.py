"""The 31 corruptions of MNIST-C (Mu and Gilmer, 2019), a module for each group."""

from biozoo.corruptions.definition import Suite, collect_corruptions
from biozoo.corruptions.mnist_c import global_noise, image_settings, local_noise, superimposed, transformations
from biozoo.corruptions.mnist_c.frame import NAME

__all__ = ["CORRUPTIONS", "GROUPS", "NAME", "SUITE"]

# Lehmann (2022), section 4.5.2.
GROUPS = {
    "LN": "Local Noise",
    "GN": "Global Noise",
    "IT": "Image Transformations",
    "SO": "Superimposed Objects",
    "GIS": "Global Image Settings",
}

CORRUPTIONS = {
    name: corruption
    for module in (local_noise, global_noise, transformations, superimposed, image_settings)
    for name, corruption in sorted(collect_corruptions(module).items())
}

_STANDARD = [name for name, corruption in CORRUPTIONS.items() if corruption.standard]

SUITE = Suite(
    "MNIST-C",
    CORRUPTIONS,
    GROUPS,
    sets={NAME: _STANDARD, f"{NAME}/all": list(CORRUPTIONS), "standard": _STANDARD, "all": list(CORRUPTIONS)},
)
