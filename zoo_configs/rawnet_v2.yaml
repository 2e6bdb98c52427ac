description: "rawnet_v1 without the line maps and the split"
base: rawnet_v1
architecture:
  convs: {c6: 512, c7: 1024}
  maps:
    - {add: thumbnail, after: p2, scale: 0.2}
published:
  source: Rovoletto 2022, Table 4.10
  data: 100 ImageNet classes
  accuracy: 0.431
  std: 0.012
  trials: 3
