# The usual ML stack. The Docker sandbox builds this on first use.
FROM python:3.14-slim-bookworm

RUN apt-get update \
    && apt-get install -y --no-install-recommends \
        build-essential libgl1 libglib2.0-0 libgomp1 p7zip-full procps unzip \
    && rm -rf /var/lib/apt/lists/*

RUN pip install --no-cache-dir \
    numpy pandas scipy scikit-learn lightgbm xgboost matplotlib pillow opencv-python-headless \
    nltk torch torchvision timm transformers
