description: The standard residual network of 34 layers, which can load ImageNet weights
family: resnet
input_shape: [192, 192, 3]
classes: 100
architecture:
  blocks: [3, 4, 6, 3]
  width: 1.0
  dropout: 0.0
  normalisation: unit
  frozen: false
  # On and off pipelines in the first block
  oocs: false
  radius: 2
  gamma: 0.6667
  # Laterally connected layers, after the stages that `lateral` names
  lateral: []
  cells: 2
  distance: 0
  hebbian_rate: 0.0012
  noise: 0.05
  noise_steps: null
  scaling: image
  rule: code
  balance: 0.0
  alternate_steps: null
recipe:
  optimizer: sgd
  learning_rate: 0.01
  momentum: 0.9
  schedule: step
  decay_epochs: 20
  batch_size: 64
  epochs: 60
  flip: true
  rotate: 15
  shift: 0.1
search:
  learning_rate: {min: 1e-3, max: 0.1, log: true}
  width: {values: [0.5, 1.0]}
  dropout: {min: 0.0, max: 0.5}
published:
  source: Babaiee et al. 2021, as given in Rovoletto 2022, Table 2.2
  data: 100 ImageNet classes
  accuracy: 0.617
  std: 0.006
  trials: 6
