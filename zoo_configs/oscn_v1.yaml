description: "scn_v1 with rectified line maps, and the on-centre map after c1"
base: scn_v1
architecture:
  maps:
    - {add: on_centre, after: c1}
    - {add: simple_cell, after: c3, relu: true}
published:
  source: Rovoletto 2022, Table 4.7
  data: 100 ImageNet classes
  accuracy: 0.447
  trials: 3
