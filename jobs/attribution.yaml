# Explain a fitted run's forecast of one variable, for every window of some data.
#   scdm submit jobs/attribution.yaml --set run=/shared/results/gla/run --set data=/shared/june.parquet \
#     --set target=767494 --out /shared/results/june
# To explain a model of your own, list its torch.export file under `files` and add --model model.pt2.
name: attribution
values:
  run:
  data:
  target:
  workers: 4
commands:
  - scdm attribute $run $data --target=$target --out $out/attributions.parquet --workers $workers
