"""The nnU-Net side: settings, plans, sampling and trainers."""
