description: "rawnet_v1 with the precise line kernels"
base: rawnet_v1
architecture:
  precise: true
published:
  source: Rovoletto 2022, Table 4.10
  data: 100 ImageNet classes
  accuracy: 0.425
  std: 0.009
  trials: 3
