# A year of traffic flow at all 8,600 of LargeST's sensors.
#   scdm submit jobs/largest-california.yaml --set data=/shared/largest --out /shared/results/california
name: largest-california
values:
  data:  # The folder or URL, as the head sees it, that holds ca_his_YEAR.h5 and ca_meta.csv.
  year: 2019
  lag: 12
  workers: 8
commands:
  - >-
    scdm fit $data/ca_his_$year.h5 --out $out/run --lag $lag --workers $workers
    --set coordinates=$data/ca_meta.csv
  - scdm evaluate $out/run --data $data/ca_his_$year.h5 --workers $workers
