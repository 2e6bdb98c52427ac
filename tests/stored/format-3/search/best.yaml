# Trial 0 scored 13.00% with --seed 0 --image-size 16x16
name: tiny_lateral_net_tuned
description: tiny_lateral_net with the values of its best trial
family: tiny
input_shape: [16, 16, 1]
classes: 10
weights: null
parts: []
architecture:
  filters: 2
  kernel_size: 3
  activation: tanh
  dense: 4
  dropout: 0.0
  frozen: false
  image_norm: false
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
recipe:
  optimizer: adam
  learning_rate: 0.00036
  momentum: 0.9
  weight_decay: 0.0
  schedule: constant
  decay_epochs: 20
  warmup: 0.0
  batch_size: 10
  epochs: 1
  min_steps: 0
  patience: 3
  monitor: val_loss
  class_weights: null
  flip: false
  rotate: 0.0
  shift: 0.0
  randaugment: 0.0
  augmix: 0.0
  zoom: 0.0
  robust: false
  skip_degradations: []
  update_batch_norm: false
  transfer: false
  fine_tune: 0.0
  calibrate_retina: true
  mixed_precision: null
  convolution_from: null
search:
  learning_rate: {min: 0.0001, max: 0.003, log: true}
  cells: {min: 2, max: 8}
  distance: {min: 0, max: 2}
  hebbian_rate: {min: 0.0001, max: 1.0, log: true}
  noise: {min: 0.001, max: 0.5, log: true}
