description: "Control: tiny_lateral_net_v2's border and per-image scaling, with no LCL"
control: tiny_lateral_net_v2
base: tiny_cnn
architecture: {image_norm: true}
