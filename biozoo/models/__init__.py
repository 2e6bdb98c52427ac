"""The model families, and transformations of built models (`graph`, `attach`).

A family is a module with a `build(input_shape, classes, include_top, **keys)`, and an entry in `FAMILIES`. A config
cannot name any other code.
"""

FAMILIES = {
    "tiny": "biozoo.models.tiny:build",
    "basenet": "biozoo.models.basenet:build",
    "resnet": "biozoo.models.resnet:build",
    "cortex": "biozoo.models.cortex:build",
    "hub": "biozoo.models.hub:build",
}
