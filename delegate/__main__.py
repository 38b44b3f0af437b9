import sys

from tflite_gl.cli import main

sys.exit(main())
