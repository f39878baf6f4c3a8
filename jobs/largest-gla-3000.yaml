# A year of traffic flow at the first 3,000 of LargeST's 3,834 Greater Los Angeles sensors, from its download.
#   scdm submit jobs/largest-gla-3000.yaml --set data=/shared/largest --out /shared/results/gla
name: largest-gla-3000
values:
  data:  # The folder or URL, as the head sees it, that holds ca_his_raw_YEAR.h5 and ca_meta.csv.
  year: 2019
  districts: 7,8,12  # The Bay Area is 4, and San Diego 11.
  step: 15min  # The readings are 5 minutes apart, and LargeST's own benchmark averages them to this.
  lag: 12
  preset: screened  # Or paper.
  workers: 4
  device: cuda  # Or cpu.
commands:
  - >-
    scdm fit $data/ca_his_raw_$year.h5 --out $out/run --lag $lag --preset $preset
    --workers $workers --device $device --set resample=$step --set coordinates=$data/ca_meta.csv
    --set keep=District=$districts --set first_variables=3000
  - scdm evaluate $out/run --data $data/ca_his_raw_$year.h5 --workers $workers --device $device
