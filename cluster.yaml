# A CPU head and up to 64 GPUs on AWS. Replace AMI_ID below, then from the checkout:
#   ray up cluster.yaml           starts the head, and gives the cluster this machine's token
#   ray dashboard cluster.yaml    forwards the job API to http://127.0.0.1:8265
#   ray down cluster.yaml         ends every node: fetch the results first
cluster_name: scdm
auth_mode: token
max_workers: 16
upscaling_speed: 16
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    # The head reads the data and writes the results. Offering no CPU keeps workers off it.
    resources: {CPU: 0}
    node_config:
      InstanceType: r6i.2xlarge
      # Ubuntu 24.04 with NVIDIA's driver 580 or later, which the pinned PyTorch needs. This prints the latest:
      #   aws ssm get-parameter --region us-west-2 --query Parameter.Value --output text --name \
      #     /aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      # The head cannot look it up itself: the role that Ray gives it has no access to SSM.
      ImageId: &image AMI_ID
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true}
  gpu:
    min_workers: 0
    max_workers: 16
    resources: {CPU: 48, GPU: 4}
    node_config:
      InstanceType: g5.12xlarge
      ImageId: *image
      BlockDeviceMappings: *disk

file_mounts:
  ~/scdm-dist/scdm_dist: ./scdm_dist
  ~/scdm-dist/dashboards: ./dashboards
  ~/scdm-dist/pyproject.toml: ./pyproject.toml
  ~/scdm-dist/constraints.txt: ./constraints.txt
  ~/scdm-dist/README.md: ./README.md
  ~/scdm-dist/LICENSE: ./LICENSE
rsync_exclude: ["**/__pycache__"]

# These replace Ray's defaults, which install a nightly build.
setup_commands:
  - test -x ~/venv/bin/pip || (sudo apt-get update && sudo apt-get install -y python3-venv && python3 -m venv ~/venv)
  - grep -q venv/bin ~/.bashrc || echo 'export PATH="$HOME/venv/bin:$PATH"' >> ~/.bashrc
  # The autoscaler needs boto3 too, which comes with [s3].
  - cd ~/scdm-dist && ~/venv/bin/pip install --constraint constraints.txt '.[s3]'
head_setup_commands: []
worker_setup_commands:
  # A node whose driver is too old for PyTorch does not join.
  - ~/venv/bin/python -c 'import torch; torch.ones(1, device="cuda")'

head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:1
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
