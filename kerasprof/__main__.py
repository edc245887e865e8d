import sys

from kerasprof.cli import main

sys.exit(main())
