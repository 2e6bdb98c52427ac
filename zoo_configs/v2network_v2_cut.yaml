description: "v2network_v2 without the side pipeline"
base: v2network_v2
architecture:
  maps: []
published:
  source: Rovoletto 2022, Table 4.9
  data: 100 ImageNet classes
  accuracy: 0.19
  trials: 1
