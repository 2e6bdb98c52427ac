"""Runs in the environment of requirements.txt, on the images of the .npy file that its argument names.

For each corruption's name on standard input, it prints the CPU seconds that imagecorruptions takes at all severities.
"""

import sys
import time

import cv2
import numpy as np
from imagecorruptions import corrupt

cv2.setNumThreads(1)
images = np.load(sys.argv[1])
for line in sys.stdin:
    start = time.process_time()
    for severity in range(1, 6):
        for image in images:
            corrupt(image, corruption_name=line.strip(), severity=severity)
    print(time.process_time() - start, flush=True)
