version: 1
description: 100 ImageNet classes (Prox Tables 1 and 2). Only the test split is new to a model trained on ImageNet.
credit: Mini-ImageNet (Vinyals et al. 2016), from ImageNet (Deng et al. 2009), for non-commercial research.
# A 7 GB download. Its classes and splits are not those of Vinyals et al.
source:
  hub: timm/mini-imagenet
