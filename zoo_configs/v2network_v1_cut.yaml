description: "v2network_v1 without the side pipeline"
base: v2network_v1
architecture:
  maps: []
published:
  source: Rovoletto 2022, Table 4.9
  data: 100 ImageNet classes
  accuracy: 0.282
  trials: 1
