description: tiny_cnn with a laterally connected layer after the pool
base: tiny_cnn
architecture:
  lateral: [pool]
  cells: 5
  distance: 0
  hebbian_rate: 0.0012
  noise: 0.05
  noise_steps: null
  scaling: mean
  rule: code
  balance: 0.0
  alternate_steps: null
recipe: {learning_rate: 3.6e-4}
search: # Lehmann's Table 4.1
  cells: {min: 2, max: 8}
  distance: {min: 0, max: 2}
  hebbian_rate: {min: 1e-4, max: 1.0, log: true}
  noise: {min: 1e-3, max: 0.5, log: true}
  filters: null
  kernel_size: null
  dense: null
  dropout: null
published: {source: "Lehmann 2022, Table 4.3", data: MNIST, accuracy: 0.9730, std: 0.0047, trials: 8}
