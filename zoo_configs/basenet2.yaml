description: "basenet with 128 channels in c3 and c4: the control for the SimpleCell networks"
base: basenet
architecture:
  convs: {c3: 128, c4: 128}
published:
  source: Rovoletto 2022, Table 4.6
  data: 100 ImageNet classes
  accuracy: 0.435
  std: 0.014
  trials: 6
  note: "Table 4.7 gives the same figures for 10 trials"
