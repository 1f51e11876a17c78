#!/usr/bin/env bash
# Train a lobe model without any CT: render scans from lobe maps, train on them, and export OUT/model.
# Run it again to resume. docs/results.md says how well such a model does.
set -euo pipefail
if [ $# -lt 2 ] || [[ $1 == -* || $2 == -* ]]; then
    echo "Usage: $0 LABELS OUT [--set KEY=VALUE ...] [options of \`nnunet-lobe convert phantoms\`]" >&2
    exit 2
fi
labels=$1 out=$2
shift 2

# Later options win, so the caller's replace these. In a lung window, a drawn chest wall looks like a real one.
# An exported model runs only around the lungs, so no step is spent on the room.
rendering=(--labels "$labels" --variants 10 --spacing-mm 2.5 --no-wide-view)
settings=(--preset cpu --set hu_window=-1000,-200 --set iterations_per_epoch=100)
while [ $# -gt 0 ]; do
    case $1 in
    --set) settings+=(--set "${2:?--set needs KEY=VALUE}") && shift ;;
    --set=*) settings+=("$1") ;;
    *) rendering+=("$1") ;;
    esac
    shift
done

export nnUNet_raw=$out/raw nnUNet_preprocessed=$out/preprocessed nnUNet_results=$out/experiment/results/seed_0
if [ ! -d "$nnUNet_raw/Dataset001_Rendered" ]; then
    nnunet-lobe convert phantoms "${rendering[@]}" --dataset-id 1 --name Rendered
    printf '%q\n' "${rendering[@]}" >"$out/rendering.txt"
elif ! printf '%q\n' "${rendering[@]}" | cmp -s - "$out/rendering.txt"; then
    # Otherwise a map that is excluded now would still be trained on.
    echo "Error: $out holds scans rendered with other options (see rendering.txt). Choose another folder." >&2
    exit 1
fi
nnunet-lobe plan 1 "${settings[@]}"
nnunet-lobe experiment 1 -o "$out/experiment" --arms fgm
if [ ! -d "$out/model" ]; then
    nnunet-lobe export 1 -o "$out/model"
fi
printf 'Next: nnunet-lobe segment SCANS -o RESULTS --model %q\n' "$out/model"
