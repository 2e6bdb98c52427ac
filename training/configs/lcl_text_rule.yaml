description: tiny_lateral_net under the rule as the thesis writes it
base: tiny_lateral_net
architecture: {rule: text}
