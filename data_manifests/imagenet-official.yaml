version: 1
extends: imagenet
description: ImageNet-1k at full size. It is gated, so accept its terms on the Hub and log in first.
source:
  hub: ILSVRC/imagenet-1k
