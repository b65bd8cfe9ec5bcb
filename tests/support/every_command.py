"""A script for an installed logkeel's Python. It prints, as JSON, the exit status of each command line in
its argument. The commands are imported once, and each line runs in a fork.
"""

import json
import os
import sys

from logkeel.cli.main import COMMANDS, main
from logkeel.cli.runner import load_command

for name in COMMANDS:
    load_command(name)
statuses = {}
for line in json.loads(sys.argv[1]):
    if (child := os.fork()) == 0:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        sys.argv[1:] = line.split()
        main()
        sys.exit()
    statuses[line] = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
print(json.dumps(statuses))
