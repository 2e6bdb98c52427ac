description: tiny_cnn with the on-centre map added to half of its feature maps, and the off-centre map to the rest
base: tiny_cnn
architecture: {fixed_maps: oocs}
