import sys

from bayesgp.cli import main

sys.exit(main())
