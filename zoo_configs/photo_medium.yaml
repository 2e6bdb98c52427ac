description: "EfficientNet-B0, pretrained on ImageNet"
family: hub
input_shape: [224, 224, 3]
classes: 1000
architecture: {repository: timm/efficientnet_b0.ra_in1k}
