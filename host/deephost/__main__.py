import sys

from deephost.cli import main

sys.exit(main())
