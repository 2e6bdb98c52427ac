description: "A network on the on-centre map alone, with four line pipelines and a thumbnail"
base: basenet
architecture:
  input: on_centre
  convs: {c3: 4x32, c4: 4x32, c5: 4x32, c6: 512, c7: 1024}
  maps:
    - {add: simple_cell, after: c3}
    - {add: thumbnail, after: p2, scale: 0.2}
published:
  source: Rovoletto 2022, Table 4.10
  data: 100 ImageNet classes
  accuracy: 0.404
  std: 0.01
  trials: 2
