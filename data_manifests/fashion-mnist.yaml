version: 1
description: The bundled sample, 100 training and 30 test images of each Fashion-MNIST class.
credit: Fashion-MNIST (Xiao, Rasul and Vollgraf 2017), copyright Zalando SE, MIT licence.
source: fashion-mnist/sample.zip
classes: [t-shirt, shirt, pullover, coat, dress, trouser, sandal, sneaker, ankle-boot, bag]
groups:
  tops: [t-shirt, shirt, pullover, coat]
  legs and dresses: [dress, trouser]
  footwear: [sandal, sneaker, ankle-boot]
  bags: [bag]
coarse_groups:
  clothes: [tops, legs and dresses]
