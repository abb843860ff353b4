version: 1
description: Ten ImageNet classes of dog.
credit: Imagewoof (Howard, fast.ai), from ImageNet (Deng et al. 2009), for non-commercial research.
source:
  url: https://s3.amazonaws.com/fast-ai-imageclas/imagewoof2-320.tgz
  sha256: 7db6120fdb9ae079e26346f89e7b00d7f184f8137791609b97fd0405d3f92305
# Both folders mix ImageNet's splits. Only the ILSVRC2012_val files are new to a model trained on ImageNet.
splits:
  val: "*ILSVRC2012_val_*"
  train: train
