# A year of traffic flow at all 8,600 of LargeST's sensors, from the files of its download.
#   scdm submit jobs/largest-california.yaml --set data=/shared/largest --out /shared/results/california
name: largest-california
values:
  data:  # The folder or URL, as the head sees it, that holds ca_his_raw_YEAR.h5 and ca_meta.csv.
  year: 2019
  step: 15min  # The readings are 5 minutes apart, and LargeST's own benchmark averages them to this.
  lag: 12
  workers: 8
  device: cuda  # Or cpu.
commands:
  - >-
    scdm fit $data/ca_his_raw_$year.h5 --out $out/run --lag $lag --workers $workers --device $device
    --set resample=$step --set coordinates=$data/ca_meta.csv
  - scdm evaluate $out/run --data $data/ca_his_raw_$year.h5 --workers $workers --device $device
