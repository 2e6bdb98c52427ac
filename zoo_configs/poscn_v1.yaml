description: "scn_v2 with the on-centre map after c1"
base: scn_v2
architecture:
  maps:
    - {add: on_centre, after: c1}
    - {add: simple_cell, after: c3}
published:
  source: Rovoletto 2022, Table 4.7
  data: 100 ImageNet classes
  accuracy: 0.438
  trials: 3
