# Needs no data and no GPU: simulate a system, find its graph, and score it against the truth.
#   scdm submit jobs/small.yaml --address http://127.0.0.1:8265
name: small
values:
  variables: 20
  length: 500
  workers: 1  # So small a fit would use none, and leave the cluster untried.
commands:
  - scdm simulate var --variables $variables --length $length --out $out/data
  - scdm fit $out/data/series.csv --lag 3 --workers $workers --out $out/run
  - scdm evaluate $out/run --truth $out/data/truth.csv
