version: 1
description: Five kinds of flower, with no split (Prox Table 1).
credit: TensorFlow flower_photos, CC BY 2.0; the photographers are named in the archive's LICENSE.txt.
source:
  url: https://storage.googleapis.com/download.tensorflow.org/example_images/flower_photos.tgz
  sha256: 4c54ace7911aaffe13a365c34f650e71dd5bf1be0a58b464e5a7183e3e595d9c
