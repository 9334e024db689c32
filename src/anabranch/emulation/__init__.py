"""The testbed: a network file built from namespaces on this machine, and measured there.

A package called `testbed` would hide the function `anabranch.testbed`.
"""
