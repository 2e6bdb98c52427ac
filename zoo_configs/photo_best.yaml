description: "DINOv2-small, pretrained without labels: the most accurate, and the slowest"
family: hub
input_shape: [224, 224, 3]
classes: 1000
architecture: {repository: facebook/dinov2-small}
