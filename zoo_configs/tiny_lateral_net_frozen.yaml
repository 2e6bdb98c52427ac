description: tiny_lateral_net with the frozen convolution of a trained tiny_cnn
base: tiny_lateral_net
architecture: {frozen: true, cells: 3, hebbian_rate: 0.05, noise: 0.25}
recipe: {learning_rate: 2e-4}
published: {source: "Lehmann 2022, Table 4.3", data: MNIST, accuracy: 0.9745, std: 0.0019, trials: 8}
