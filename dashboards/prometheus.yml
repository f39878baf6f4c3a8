# Run on the head node: prometheus --config.file=dashboards/prometheus.yml
global:
  scrape_interval: 10s

scrape_configs:
  - job_name: ray
    # Ray's metrics need the cluster's token, which the configuration that Ray generates leaves out.
    authorization:
      credentials_file: /home/ubuntu/.ray/auth_token
    # The head keeps this list of its nodes up to date.
    file_sd_configs:
      - files: [/tmp/ray/prom_metrics_service_discovery.json]
        # The file is a link, whose changes Prometheus does not notice: new nodes would wait five minutes.
        refresh_interval: 5s
