description: "rawnet_v2 with a smaller thumbnail, added after p3"
base: rawnet_v2
architecture:
  maps:
    - {add: thumbnail, after: p3, scale: 0.2}
published:
  source: Rovoletto 2022, Table 4.10
  data: 100 ImageNet classes
  accuracy: 0.404
  std: 0.01
  trials: 3
