description: "basenet with the on-centre map added after c3, and no split"
base: basenet
architecture:
  maps:
    - {add: on_centre, after: c3}
published:
  source: Rovoletto 2022, Table 4.4
  data: 100 ImageNet classes
  accuracy: 0.42
  std: 0.02
  trials: 6
