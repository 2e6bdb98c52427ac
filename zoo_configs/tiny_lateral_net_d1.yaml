description: tiny_lateral_net with a lateral distance of 1 pixel
base: tiny_lateral_net
architecture: {cells: 3, distance: 1, hebbian_rate: 0.11, noise: 0.031}
recipe: {learning_rate: 3.9e-4}
published: {source: "Lehmann 2022, Table 4.3", data: MNIST, accuracy: 0.9543, std: 0.0339, trials: 8}
