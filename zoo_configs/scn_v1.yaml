description: "basenet with four pipelines, one for each line orientation, as in V1"
base: basenet
architecture:
  convs: {c3: 4x32, c4: 4x32}
  maps:
    - {add: simple_cell, after: c3}
published:
  source: Rovoletto 2022, Table 4.6
  data: 100 ImageNet classes
  accuracy: 0.446
  std: 0.006
  trials: 3
