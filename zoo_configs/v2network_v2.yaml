description: "v2network_v1 on the 96 angle maps of version 2, at basenet's widths"
base: v2network_v1
architecture:
  convs: {}
  angle_version: 2
published:
  source: Rovoletto 2022, Table 4.9
  data: 100 ImageNet classes
  accuracy: 0.379
  trials: 1
