description: "Control: cortex_lateral with each cell's lateral weights in a random order"
control: cortex_lateral
base: cortex_lateral
architecture: {field: shuffled}
