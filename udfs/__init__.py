"""One module per SQL function.

A table function's module has `run(session, arguments)` and `describe(session, arguments)`. Each returns the text of
a query: `run` of the result, `describe` of no rows with the result's columns, without running or storing anything.
"""
