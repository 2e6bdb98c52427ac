description: "basenet behind cortex_net's front end, at stride 1"
base: basenet
architecture: {input: cortex}
