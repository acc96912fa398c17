import sys

from fairseq_pivot.cli import main

sys.exit(main())
