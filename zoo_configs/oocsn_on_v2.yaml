description: "oocsn with the on-centre map in both pipelines"
base: oocsn
architecture:
  maps:
    - {add: on_centre, after: c3}
published:
  source: Rovoletto 2022, Table 4.4
  data: 100 ImageNet classes
  accuracy: 0.455
  std: 0.007
  trials: 4
