"""`nnunet-lobe convert stlb` with dataset id 502, unless --dataset-id gives another.

Usage: python Dataset502_STLB.py --images scans --labels lobes
"""

import sys

from nnunet_lobe.cli.app import main

if __name__ == "__main__":
    main(["convert", "stlb", "--dataset-id", "502", *sys.argv[1:]])
