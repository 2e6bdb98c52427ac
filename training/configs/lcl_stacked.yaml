description: tiny_lateral_net_v2 with two LCLs in a row
base: tiny_lateral_net_v2
architecture: {lateral: [pool, pool]}
