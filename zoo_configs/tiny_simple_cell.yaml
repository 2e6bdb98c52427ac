description: tiny_cnn with one of the four line orientations added to each of its feature maps
base: tiny_cnn
architecture: {fixed_maps: simple_cell}
