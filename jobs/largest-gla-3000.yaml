# A year of traffic flow at the first 3,000 of LargeST's 3,834 Greater Los Angeles sensors.
#   scdm submit jobs/largest-gla-3000.yaml --set data=/shared/largest --out /shared/results/gla
name: largest-gla-3000
values:
  data:  # The folder or URL, as the head sees it, that holds gla_his_YEAR.h5 and gla_meta.csv.
  year: 2019
  lag: 12
  preset: screened  # Or paper.
  workers: 4
commands:
  - >-
    scdm fit $data/gla_his_$year.h5 --out $out/run --lag $lag --preset $preset --workers $workers
    --set first_variables=3000 --set coordinates=$data/gla_meta.csv
  - scdm evaluate $out/run --data $data/gla_his_$year.h5 --workers $workers
