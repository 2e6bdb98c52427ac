description: "oocsn, then four pipelines of precise line maps at c6"
base: oocsn
architecture:
  convs: {c3: 2x32, c4: 2x32, c6: 4x64}
  maps:
    - {add: on_off, after: c3}
    - {add: simple_cell, before: c6}
  precise: true
published:
  source: Rovoletto 2022, Table 4.7
  data: 100 ImageNet classes
  accuracy: 0.41
  trials: 1
