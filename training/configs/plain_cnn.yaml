description: "Control: cortex_net with a learned convolution in place of its front end"
control: cortex_net
base: cortex_net
architecture: {front: learned}
