version: 1
description: Ten ImageNet classes easily told apart.
credit: Imagenette (Howard, fast.ai), from ImageNet (Deng et al. 2009), for non-commercial research.
source:
  url: https://s3.amazonaws.com/fast-ai-imageclas/imagenette2-320.tgz
  sha256: 569b4497c98db6dd29f335d1f109cf315fe127053cedf69010d047f0188e158c
# Both folders mix ImageNet's splits. Only the ILSVRC2012_val files are new to a model trained on ImageNet.
splits:
  val: "*ILSVRC2012_val_*"
  train: train
