# Gives each dispatch its own copy of its cheap producers, so that they never exist in memory between kernels.
# What counts as cheap is `is_clonable` in lib/clonable.pat. An original goes when its last user has a copy.

# The longest chain of producers that is cloned. It bounds the code that many users of one chain can make.
param max_chain = 8

# The largest constant that is cloned. A dispatch that holds one cannot share its code with others, so the
# default is none.
param max_constant_bytes = 0

# How many cheap producers lie in a row up to v.
fact chain_length(v) = 1 + max([0, ..[chain_length(x) for x in inputs(v) if is_clonable(x)]])

# A longer chain is cut: every so often, one producer stays outside and is stored.
fn is_cloned(v) = is_clonable(v) and chain_length(v) % (max_chain + 1) != 0
  or name(v) == "constant" and 0 < bytes(v) and bytes(v) <= max_constant_bytes

rule clone_producers: exact
  v if name(v) == "dispatch" => clone_into(v, upstream(v, x -> is_cloned(x)))

# A cheap producer that is an output, or that feeds a reshape, is a dispatch of its own, with copies of its producers.
rule wrap_unclonable: exact
  v @ (tensor [..] _)
  if is_clonable(v) and (not is_cloned(v) or is_output(v) or any(name(u) == "reshape" for u in users(v)))
  => dispatch(v, upstream(v, x -> is_cloned(x)))
