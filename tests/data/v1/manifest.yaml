version: 1
extends: fashion-mnist
description: Every field of version 1 but source and vocabulary, which the shipped manifests use.
credit: Fashion-MNIST
splits: {train: train, val: test}
aliases: {trainer: sneaker}
classes:
  shoes: [sandal, trainer]
  bag: bag
names: {bag: bags}
groups: {worn: [shoes], carried: [bag]}
coarse_groups: {things: [worn, carried]}
outputs: {bag: 414}
unit: '(\d+)\.png'
intensity_range: [0, 255]
