version: 1
description: CIFAR-10 (Prox Table 1).
credit: CIFAR-10 (Krizhevsky 2009).
source:
  hub: uoft-cs/cifar10
  config: plain_text
  image_column: img
groups:
  vehicles: [airplane, automobile, ship, truck]
  animals: [bird, cat, deer, dog, frog, horse]
