description: "basenet with an on-centre and an off-centre pipeline, as in the retina"
base: basenet
aliases: [ooscn]
architecture:
  convs: {c3: 2x32, c4: 2x32}
  maps:
    - {add: on_off, after: c3}
published:
  source: Rovoletto 2022, Table 4.3
  data: 100 ImageNet classes
  accuracy: 0.456
  std: 0.006
  trials: 10
  note: "At batch 64: 0.445 ± 0.009 in Table 4.2, and 0.444 in Babaiee et al. 2021"
