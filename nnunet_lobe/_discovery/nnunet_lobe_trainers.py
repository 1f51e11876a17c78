"""nnU-Net imports this whenever it looks for any external trainer, so it loads ours only when one is asked for."""


def __getattr__(name: str) -> type:
    if not name.startswith(("nnUNetTrainerLobe", "nnUNetTrainerFissure")):
        raise AttributeError(name)
    from nnunet_lobe.training import trainers

    return getattr(trainers, name)
