version: 1
description: A bundled sample of photographs, 100 training and 30 test images of each CIFAR-10 class.
credit: CIFAR-10 (Krizhevsky 2009; collected with Vinod Nair and Geoffrey Hinton). Not under clsgeo's MIT licence.
source: cifar10-sample/sample.zip
classes: [airplane, ship, automobile, truck, bird, deer, horse, cat, dog, frog]
groups:
  vehicles: [airplane, ship, automobile, truck]
  animals: [bird, deer, horse, cat, dog, frog]
