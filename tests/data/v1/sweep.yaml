version: 1
notebooks: [04]
parameters: {data: manifest.yaml}
runs:
  - name: first
  - {name: second, notebooks: [03], seed: 1}
grid:
  n_per_class: [5, 10]
