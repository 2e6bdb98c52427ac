description: "Complex cells, spontaneous activity and divisive normalisation before a small CNN"
family: cortex
input_shape: [28, 28, 1]
classes: 10
architecture:
  front: cortex
  stride: 2
  margin: 4
  oocs: false
  wavelength: 4.5
  orientations: 8
  elongation: 1.3
  gabor_cells: complex
  response_noise: 0.0
  burst_rate: 0.03
  burst_strength: 2.0
  normalise: true
  tuned: 0.5
  # After the front end
  width: 1.0
  push_pull: false
  lateral_cells: 0
  pooling: max
  dropout: 0.0
recipe: {optimizer: adam, learning_rate: 5e-3, weight_decay: 0.05, schedule: cosine, batch_size: 64, epochs: 3, min_steps: 600}
search:
  learning_rate: {min: 1e-3, max: 1e-2, log: true}
  wavelength: {min: 3.5, max: 8.0}
  burst_rate: {min: 0.0, max: 0.06}
  tuned: {min: 0.0, max: 1.0}
  width: {values: [0.5, 1.0, 2.0]}
