# Two subsets of the bundled sample, with two models: clsgeo sweep sweeps/example.yaml
version: 1
notebooks: [04]
parameters:
  data: fashion-mnist
  n_per_class: 30
  kernels: [rbf_mixture, cosine]
runs:
  - name: tops
    classes: [t-shirt, shirt, pullover, coat]
  - name: footwear
    classes: [sandal, sneaker, ankle-boot]
grid:
  model: [google/vit-base-patch16-224, facebook/dinov2-small]
