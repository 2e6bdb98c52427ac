description: tiny_lateral_net_v2 with its cells' use balanced
base: tiny_lateral_net_v2
architecture: {balance: 1.0}
