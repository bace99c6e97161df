# Replaces operators by their definitions, one level at a time.

# An old version of an operator, whose name has a `'`, becomes the newest.
rule upgrade: exact in any
  v if contains(name(v), "'") => expand(v)

# An operator of another system, whose name has a domain, becomes tensor operators.
rule lower_foreign: exact in any
  v if contains(name(v), ".") => expand(v)

# Any operator becomes core ops.
rule expand_operator: exact in any
  v => expand(v)
