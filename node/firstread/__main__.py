import sys

from firstread.cli import main

sys.exit(main())
