description: "resnet34 with a laterally connected layer after its first stage"
base: resnet34
architecture:
  lateral: [layer1]
search:
  cells: {min: 2, max: 4}
  hebbian_rate: {min: 1e-4, max: 1.0, log: true}
