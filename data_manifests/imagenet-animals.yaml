version: 1
extends: imagenet
description: Eleven classes of our choosing, grouped as the KME paper's are. All are also in Mini-ImageNet.
classes: [house finch, robin, toucan, Walker hound, golden retriever, boxer, lion, Arctic fox, meerkat, ladybug,
          rhinoceros beetle]
groups:
  birds: [house finch, robin, toucan]
  dogs: [Walker hound, golden retriever, boxer]
  wild carnivores: [lion, Arctic fox, meerkat]
  insects: [ladybug, rhinoceros beetle]
coarse_groups:
  carnivores: [dogs, wild carnivores]
