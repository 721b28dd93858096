import sys

from cdiplug.cli.main import main

sys.exit(main())
