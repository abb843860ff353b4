# Prox Table 2: clsgeo sweep sweeps/record/prox-placement.yaml --images FOLDER
version: 1
notebooks: [10]
runs:
  - name: mini-imagenet-80px
    data: {extends: mini-imagenet, source: mini-imagenet}
    model: google/vit-base-patch16-224-in21k
    show_images: false
    image_size: 80
    crop_positions: true
    mixed_precision: true
    batch_size: 128
    n_per_class: 15
    n_test_per_class: 10
    n_seeds: 3
    n_tuning_steps: 0
    try_repair: false
