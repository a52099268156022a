"""A `$BROWSER` for a person who agrees to everything: it follows the page's redirects."""

import sys
from urllib.request import urlopen

urlopen(sys.argv[1], timeout=30).close()
