"""The command line. Each command has a module, whose `add` declares its arguments and whose `run` carries it out.

`graphfeed --help` imports all of these modules, so they import anything slow with `lazy`.
"""
