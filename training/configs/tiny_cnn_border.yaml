description: "Control: tiny_cnn with the LCL's replicated border, and nothing else of it"
control: true
base: tiny_cnn
architecture: {mend_border: true}
