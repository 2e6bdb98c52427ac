description: "basenet on the 256 angle maps, as in V2, with a side pipeline on a thumbnail"
base: basenet
architecture:
  input: angle
  convs: {c1: 64, c2: 64}
  maps:
    - {append: side_pipeline, after: c5}
  precise: true
  angle_version: 1
published:
  source: Rovoletto 2022, Table 4.9
  data: 100 ImageNet classes
  accuracy: 0.419
  trials: 1
