# Needs the MLSP 2014 connectomes under $MANIFOLDNET_DATA. See docs/gallery/statistics.md.
study: connectomes
correlations: $MANIFOLDNET_DATA/connectomes/train_FNC.csv
labels: $MANIFOLDNET_DATA/connectomes/train_labels.csv
permutations: 9999
folds: 5
repeats: 4
