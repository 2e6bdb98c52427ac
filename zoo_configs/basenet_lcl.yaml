description: "basenet with a laterally connected layer after the second pool"
base: basenet
architecture:
  lateral: [p2]
search:
  cells: {min: 2, max: 4}
  hebbian_rate: {min: 1e-4, max: 1.0, log: true}
