description: tiny_lateral_net_v2 with ReLU in place of tanh
base: tiny_lateral_net_v2
architecture: {activation: relu}
