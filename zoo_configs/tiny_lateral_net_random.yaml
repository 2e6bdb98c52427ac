description: "Control: tiny_lateral_net whose lateral kernel is never trained"
control: tiny_lateral_net
base: tiny_lateral_net
architecture: {hebbian_rate: 0.0}
search: {hebbian_rate: null}
