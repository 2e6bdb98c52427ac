description: "scn_v1 with the precise line kernels"
base: scn_v1
architecture:
  precise: true
published:
  source: Rovoletto 2022, Table 4.6
  data: 100 ImageNet classes
  accuracy: 0.438
  std: 0.002
  trials: 3
