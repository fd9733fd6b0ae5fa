"""The command line. In a command's module, `add` declares its arguments and `run` carries it out.

`graphfeed --help` imports all of these modules, so they import anything slow with `lazy`.
"""
