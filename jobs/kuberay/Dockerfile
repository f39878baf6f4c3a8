# From the checkout: docker build -f jobs/kuberay/Dockerfile -t YOUR_REGISTRY/scdm-dist:0.2.0 .
FROM rayproject/ray:2.61.0-py311-gpu
WORKDIR /home/ray/scdm-dist
COPY --chown=ray pyproject.toml constraints.txt README.md LICENSE ./
COPY --chown=ray scdm_dist scdm_dist
RUN pip install --no-cache-dir --constraint constraints.txt '.[s3]'
COPY --chown=ray jobs jobs
