description: tiny_lateral_net_v2 with the LCL before the pool
base: tiny_lateral_net_v2
architecture: {lateral: [conv]}
