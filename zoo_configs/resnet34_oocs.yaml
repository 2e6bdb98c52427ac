description: "resnet34 with an on-centre and an off-centre pipeline in its first block"
base: resnet34
architecture:
  oocs: true
published:
  source: Babaiee et al. 2021, as given in Rovoletto 2022, Table 2.2
  data: 100 ImageNet classes
  accuracy: 0.634
  std: 0.007
  trials: 6
