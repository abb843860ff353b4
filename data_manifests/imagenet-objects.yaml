version: 1
extends: imagenet
description: Twelve classes of our choosing, none of them an animal.
classes: [ambulance, school bus, sports car, canoe, speedboat, catamaran, cello, violin, banjo, lemon, orange, fig]
groups:
  road vehicles: [ambulance, school bus, sports car]
  boats: [canoe, speedboat, catamaran]
  instruments: [cello, violin, banjo]
  fruit: [lemon, orange, fig]
coarse_groups:
  vehicles: [road vehicles, boats]
