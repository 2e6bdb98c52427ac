description: tiny_lateral_net_v2 with Hebbian and gradient phases of 100 steps
base: tiny_lateral_net_v2
architecture: {alternate_steps: 100}
