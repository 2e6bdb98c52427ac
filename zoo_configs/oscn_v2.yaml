description: "oocsn, then four pipelines of 7×7 line maps at c5"
base: oocsn
architecture:
  convs: {c3: 2x32, c4: 2x32, c5: 4x32}
  maps:
    - {add: on_off, after: c3}
    - {add: simple_cell, before: c5}
  line_size: 7
published:
  source: Rovoletto 2022, Table 4.7
  data: 100 ImageNet classes
  accuracy: 0.437
  trials: 1
