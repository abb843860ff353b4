# Two subsets of the bundled photographs, with two models: clsgeo sweep sweeps/example.yaml
version: 1
notebooks: [04]
parameters:
  data: cifar10-sample
  n_per_class: 30
  kernels: [rbf_mixture, cosine]
runs:
  - name: vehicles
    classes: [airplane, ship, automobile, truck]
  - name: mammals
    classes: [cat, dog, deer, horse]
grid:
  model: [google/vit-base-patch16-224, facebook/dinov2-small]
