version: 1
extends: imagenet
description: The eleven classes of the KME paper's Figures 1 to 6.
classes:
  robin: 15
  jay: 17
  chickadee: 19
  beagle: 162
  lab: 208
  boxer: 242
  tabby: 281
  siamese: 284
  persian: 283
  lizard: 46
  snake: 55
groups:
  birds: [robin, jay, chickadee]
  dogs: [beagle, lab, boxer]
  cats: [tabby, siamese, persian]
  reptiles: [lizard, snake]
coarse_groups:
  furry quadrupeds: [dogs, cats]
