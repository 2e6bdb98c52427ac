"""The ImageNet-100 study: does OOCSN beat Basenet and its controls at full convolutional width?"""
