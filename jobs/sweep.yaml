# One fit for each combination of seed and lag, nested under one MLflow run.
#   scdm submit jobs/sweep.yaml --set data=/shared/series.parquet --set seed=0,1,2,3,4
name: sweep
values:
  data:
  preset: screened
  workers: 4
sweep:
  seed: [0, 1, 2]
  lag: [3, 6]
commands:
  - scdm fit $data --out $out/run --preset $preset --workers $workers --lag $lag --set seed=$seed
