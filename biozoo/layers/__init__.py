"""The Keras layers. Importing this package registers them, so that saved models that contain them can be loaded."""

from biozoo.layers.add_maps import AddMaps
from biozoo.layers.angle import Angle
from biozoo.layers.association_field import AssociationField
from biozoo.layers.border import EdgePadding, MendBorder
from biozoo.layers.divisive_norm import DivisiveNorm
from biozoo.layers.gabor_bank import GaborBank
from biozoo.layers.gate import Gate
from biozoo.layers.image_norm import ImageNorm
from biozoo.layers.lcl import LCL
from biozoo.layers.oocs import OOCS
from biozoo.layers.push_pull import PushPull
from biozoo.layers.random_filter import RandomFilter
from biozoo.layers.retina import Retina
from biozoo.layers.shuffled import Shuffled
from biozoo.layers.simple_cell import SimpleCell
from biozoo.layers.spontaneous import SpontaneousActivity

__all__ = [
    "LCL",
    "OOCS",
    "AddMaps",
    "Angle",
    "AssociationField",
    "DivisiveNorm",
    "EdgePadding",
    "GaborBank",
    "Gate",
    "ImageNorm",
    "MendBorder",
    "PushPull",
    "RandomFilter",
    "Retina",
    "Shuffled",
    "SimpleCell",
    "SpontaneousActivity",
]
