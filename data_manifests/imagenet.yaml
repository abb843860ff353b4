version: 1
description: ImageNet-1k with the shorter side at 256 pixels. Extend it, or pick classes, to fetch only a part.
credit: ImageNet (Deng et al. 2009; Russakovsky et al. 2015), for non-commercial research.
source:
  hub: evanarlian/imagenet_1k_resized_256
vocabulary: imagenet
splits: {train: train, val: val}
