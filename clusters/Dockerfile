# The image for clusters/kuberay.yaml. From the root of the checkout:
#
#     docker build -f clusters/Dockerfile -t registry.example/raysim:0.1.0 .

FROM python:3.11-slim
# KubeRay's health probes call wget.
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*
WORKDIR /opt/raysim
COPY pyproject.toml constraints.txt README.md ./
COPY raysim raysim
COPY jobs jobs
RUN pip install --no-cache-dir --constraint constraints.txt '.[cluster,privacy]'
RUN useradd --create-home --uid 1000 ray
USER 1000
WORKDIR /home/ray
