description: "basenet with the on-centre map as a fourth input channel"
base: basenet
architecture:
  maps:
    - {append: on_centre, before: c1}
published:
  source: Rovoletto 2022, Table 4.5
  data: 100 ImageNet classes
  accuracy: 0.414
  std: 0.01
