description: "Lehmann's baseline: one convolution, a pool and two dense layers"
family: tiny
input_shape: [28, 28, 1]
classes: 10
architecture: {filters: 10, kernel_size: 3, activation: tanh, dense: 100, dropout: 0.0, frozen: false, image_norm: false}
recipe: {optimizer: adam, learning_rate: 4e-4, batch_size: 10, epochs: 16, patience: 3, monitor: val_loss}
search:
  learning_rate: {min: 1e-4, max: 3e-3, log: true}
  filters: {values: [10, 16, 32]}
  kernel_size: {values: [3, 5]}
  dense: {values: [50, 100, 200]}
  dropout: {min: 0.0, max: 0.5}
published: {source: "Lehmann 2022, Table 4.3", data: MNIST, accuracy: 0.9828, std: 0.0017, trials: 8}
