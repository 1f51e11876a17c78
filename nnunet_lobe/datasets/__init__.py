"""Turn public and private sources into nnU-Net datasets, and audit their labels."""
