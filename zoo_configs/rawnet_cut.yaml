description: "rawnet_v1 without the thumbnail: its only input is the on-centre map"
base: rawnet_v1
architecture:
  maps:
    - {add: simple_cell, after: c3}
published:
  source: Rovoletto 2022, Table 4.10
  data: 100 ImageNet classes
  accuracy: 0.392
  std: 0.0158
  trials: 2
