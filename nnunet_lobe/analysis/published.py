"""The LUNA16 rows of Table 1 of the paper, quoted as printed. Nothing here was measured by this package."""

from nnunet_lobe.analysis.metrics import DICE, HD95

PAPER = "Automatic lobe segmentation using attentive cross entropy and end-to-end fissure generation"

# Mean and standard deviation for the five lobes, then for all; Dice in percent, HD95 in mm.
LUNA16_ROWS = {
    "PDV-Net": {
        DICE: ((95.02, 3.11), (95.06, 2.66), (93.20, 2.86), (87.47, 3.95), (95.66, 1.63), (93.28, 4.21)),
        HD95: ((7.93, 7.56), (8.63, 7.35), (10.68, 4.13), (15.47, 6.32), (8.36, 7.35), (10.21, 7.23)),
    },
    "DAV-Net": {
        DICE: ((96.87, 1.65), (93.34, 7.22), (93.46, 3.54), (85.05, 5.06), (95.74, 1.76), (92.89, 6.03)),
        HD95: ((5.80, 5.32), (9.31, 10.34), (17.24, 8.30), (15.52, 3.89), (7.83, 3.94), (11.14, 8.17)),
    },
    "Att-UNet": {
        DICE: ((96.00, 3.74), (94.38, 5.11), (93.98, 2.40), (87.72, 3.38), (95.89, 1.64), (93.59, 4.61)),
        HD95: ((6.36, 7.64), (8.72, 9.18), (10.12, 3.56), (16.24, 5.44), (6.42, 2.71), (9.57, 7.18)),
    },
    "The paper's method": {
        DICE: ((97.69, 1.59), (97.38, 1.54), (93.90, 4.34), (88.10, 5.94), (96.67, 1.77), (94.75, 5.03)),
        HD95: ((4.18, 5.67), (3.86, 4.53), (10.47, 6.38), (14.12, 5.24), (7.18, 8.44), (7.96, 7.32)),
    },
}
