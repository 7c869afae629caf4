# OCA at d = 2 and 3 beside PCA, FDA and NCA. See docs/gallery/oca.md.
study: oca_few_components
sets:  # the source, and the number of splits
  Wine: [wine, 30]
  Breast cancer: [breast_cancer, 20]
  Digits: [digits, 5]
  ETH-80: [$MANIFOLDNET_DATA/eth80/views.npz, 5]
  Yale B: [$MANIFOLDNET_DATA/yaleb, 5]
