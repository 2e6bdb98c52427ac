description: "basenet with the 96 angle maps added after c3"
base: basenet
architecture:
  convs: {c3: 96}
  maps:
    - {add: angle, after: c3}
  precise: true
published:
  source: Rovoletto 2022, Table 4.9
  data: 100 ImageNet classes
  accuracy: 0.413
  trials: 1
