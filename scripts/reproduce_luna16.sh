#!/usr/bin/env bash
# The paper's LUNA16 experiment: its recipe on Tang's 41 training and 10 test scans. Needs a GPU and days per arm.
# Usage: reproduce_luna16.sh LUNA16 ANNOTATIONS OUT [--set KEY=VALUE ...], with nnU-Net's three folders set.
# Run it again to resume.
set -euo pipefail
images=${1:?the folder of LUNA16 scans} annotations=${2:?the folder of lobe annotations} out=${3:?an output folder}
shift 3

if ! compgen -G "${nnUNet_raw:?}/Dataset501_*" >/dev/null; then
    nnunet-lobe convert luna16 --images "$images" --annotations "$annotations" --dataset-id 501
fi
nnunet-lobe plan 501 --preset paper --plans-name paperPlans "$@"
# The paper trains on all 41 scans, so no fold is held out. Add stock-no-mirroring to --arms for nnU-Net's own recipe.
nnunet-lobe experiment 501 -o "$out" --plans paperPlans --folds all --arms baseline,ace,fissure-dice,fgm
