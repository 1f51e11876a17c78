#!/usr/bin/env bash
#SBATCH --job-name=nnunet-lobe
#SBATCH --array=0-29
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=12
#SBATCH --mem=48G
#SBATCH --time=48:00:00
#SBATCH --requeue
#
# One task for each of six arms and five folds. Plan first; a task that is requeued or submitted again resumes.
#
#   nnunet-lobe plan 501
#   job=$(sbatch --parsable scripts/experiment.slurm 501 OUT)
#   sbatch --dependency=afterok:$job --wrap 'nnunet-lobe experiment 501 -o OUT --folds 0,1,2,3,4'
#
# The last command finds all the work finished, and only writes the report.
set -euo pipefail
arms=(stock stock-no-mirroring baseline ace fissure-dice fgm)
nnunet-lobe experiment "${1:?a dataset id}" -o "${2:?an output folder}" --no-report --device cuda \
    --arms "${arms[SLURM_ARRAY_TASK_ID % 6]}" --folds "$((SLURM_ARRAY_TASK_ID / 6))"
