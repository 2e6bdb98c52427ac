description: tiny_lateral_net with per-image scaling, which trains more stably
base: tiny_lateral_net
architecture: {scaling: image}
