description: tiny_cnn with the frozen convolution of a trained tiny_cnn
base: tiny_cnn
architecture: {frozen: true}
recipe: {learning_rate: 2e-4}
search: {filters: null, kernel_size: null}
published: {source: "Lehmann 2022, Table 4.3", data: MNIST, accuracy: 0.9840, std: 0.0008, trials: 8}
