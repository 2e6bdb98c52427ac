description: "basenet with the on-centre map added to each colour"
base: basenet
architecture:
  maps:
    - {add: on_centre, before: c1}
published:
  source: Rovoletto 2022, Table 4.5
  data: 100 ImageNet classes
  accuracy: 0.397
  std: 0.01
