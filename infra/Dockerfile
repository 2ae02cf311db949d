# One image for stages, the driver, Prefect and MLflow. From the repository's root:
#   docker build --file infra/Dockerfile --tag owd:0.1.0 .
# PyPI's torch brings its own CUDA 13 libraries, so a node needs only NVIDIA's driver (580 or later) and device plugin.
FROM python:3.11-slim-bookworm

RUN apt-get update \
    && apt-get install --yes --no-install-recommends git \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --home-dir /tmp owd

# Dependencies first, so that a change of code rebuilds only the last, small layers.
# lvis, for `evaluate.official`, asks for an OpenCV build that would overwrite ours.
WORKDIR /opt/owd
COPY pyproject.toml constraints.txt ./
RUN python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" \
    > requirements.txt \
    && pip install --no-cache-dir --constraint constraints.txt --requirement requirements.txt \
    dvc-s3 prefect-kubernetes==0.8.1 \
    && pip install --no-cache-dir --constraint constraints.txt --no-deps lvis
COPY . .
RUN pip install --no-cache-dir --no-deps .

# GKE mounts the driver at /usr/local/nvidia; NVIDIA's container toolkit mounts the parts that are named.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    PATH=$PATH:/usr/local/nvidia/bin \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
ENV HOME=/tmp \
    DO_NOT_TRACK=1 \
    DVC_NO_ANALYTICS=1 \
    HF_HUB_DISABLE_TELEMETRY=1 \
    MLFLOW_DISABLE_TELEMETRY=true \
    MLFLOW_MODEL_CATALOG_URI="" \
    PREFECT_SERVER_ANALYTICS_ENABLED=false
USER 10001:10001
WORKDIR /tmp
CMD ["owd", "--help"]
