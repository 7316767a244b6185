# A GPU environment; from the checkout: conda env create -f environment.yml
# Python 3.12 with CUDA 13 is a pair on which XGBoost's GPU predictor can run (docs/gpu.md).
name: gpu_blur
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12
  - pip
  # One CUDA stack is safer than two, so all of it comes from pip.
  - pip:
      - .[cuda13,formats,s3]
