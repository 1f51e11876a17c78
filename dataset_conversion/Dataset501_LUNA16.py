"""`nnunet-lobe convert luna16` with dataset id 501, unless --dataset-id gives another.

Usage: python Dataset501_LUNA16.py --images LUNA16 --annotations annotations
"""

import sys

from nnunet_lobe.cli.app import main

if __name__ == "__main__":
    main(["convert", "luna16", "--dataset-id", "501", *sys.argv[1:]])
