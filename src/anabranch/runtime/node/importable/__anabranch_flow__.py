"""Has the module name of a flow's file, so that its functions unpickle in a spawned process.

`load_flow` puts the real module in this one's place.
"""

import os
import sys

from anabranch.flow.loading import load_flow
from anabranch.runtime.node.forking import FLOW_FILE_VARIABLE

load_flow(os.environ[FLOW_FILE_VARIABLE], sys.argv[1:])
