description: "Babaiee's baseline: seven convolutions, five pools and three dense layers"
family: basenet
input_shape: [192, 192, 3]
classes: 100
architecture:
  input: image
  convs: {} # changes to c1 32, c2 32, c3 64, c4 64, c5 128, c6 256, c7 512
  maps: []
  width: 1.0
  kernel_size: 3
  dense: 4096
  dropout: 0.5
  # OOCS maps
  radius: 2
  gamma: 0.6667
  # SimpleCell maps, and the inputs of the Angle layer
  line_size: 5
  precise: false
  orientations: 4
  gabor: null
  # Angle maps
  angle_version: 2
  angle_threshold: null
  angle_centred: false
  angle_pool: 1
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
recipe: # The thesis sets no limit on the epochs: its runs end by early stopping.
  {optimizer: adam, learning_rate: 1e-4, batch_size: 32, epochs: 100, patience: 6, monitor: val_accuracy}
search:
  learning_rate: {min: 3e-5, max: 1e-3, log: true}
  width: {values: [0.5, 1.0, 1.5]}
  kernel_size: {values: [3, 5]}
  dense: {values: [256, 1024, 4096]}
  dropout: {min: 0.0, max: 0.6}
published:
  source: Rovoletto 2022, Table 4.3
  data: 100 ImageNet classes
  accuracy: 0.417
  std: 0.011
  trials: 10
  note: "At batch 64: 0.402 ± 0.013 in Table 4.2, and 0.408 in Babaiee et al. 2021"
