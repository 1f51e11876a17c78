"""`nnunet-lobe convert totalsegmentator` with dataset id 503, unless --dataset-id gives another.

Usage: python Dataset503_TotalSegmentator.py --root Totalsegmentator_dataset_v201
"""

import sys

from nnunet_lobe.cli.app import main

if __name__ == "__main__":
    main(["convert", "totalsegmentator", "--dataset-id", "503", *sys.argv[1:]])
