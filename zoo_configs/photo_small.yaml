description: "MobileNetV3-Large, pretrained on ImageNet: the fastest of the photograph models"
family: hub
input_shape: [224, 224, 3]
classes: 1000
architecture: {repository: timm/mobilenetv3_large_100.ra_in1k}
