description: "scn_v2 with the on-centre map in two pipelines and the off-centre map in two"
base: scn_v2
architecture:
  maps:
    - {add: on_off, after: c3}
    - {add: simple_cell, after: c3}
published:
  source: Rovoletto 2022, Table 4.7
  data: 100 ImageNet classes
  accuracy: 0.459
  trials: 1
