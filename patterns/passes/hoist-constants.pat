# Computes what depends only on constants once, at load. The analysis is in lib/constants.pat.

# Policy: which constants are worth storing.

# How much larger than its roots one stored value may be, and all of them together.
param max_growth = 1 MiB
param max_total_growth = 64 MiB

# These cost less to compute where they are used than to read from memory. They may still lie inside a stored tree.
fn is_cheap(v) = name(v) == "reshape" or inputs(v) is [] and not (is_structured(v) and is_costly(v))
  or is_slice(v) or is_widened(v) or dtype(v) == bool

fact is_candidate(v) = is_constant(v) and not is_root(v) and not is_cheap(v) and growth(v) <= max_growth

# Whether run-time code would need v if every candidate were stored.
fact is_wanted(v) = is_output(v) or any(not is_constant(u) or not is_candidate(u) and is_wanted(u) for u in users(v))

# The total budget goes to the globals that there are, and then to the values that grow, in the order that they run.
fact growing() = [v for v in values() if is_candidate(v) and growth(v) > 0 and is_wanted(v)]
fact spent_before(n) =
  if n == 0 then sum([max(0, growth(v)) for v in values() if name(v) == "global"])
  else spent_before(n - 1) + (if is_affordable(n - 1) then growth(growing()[n - 1]) else 0)
fn is_affordable(n) = spent_before(n) + growth(growing()[n]) <= max_total_growth

fact is_storable(v) = is_candidate(v)
  and (growth(v) <= 0 or match position(growing(), v) { none => false, n => is_affordable(n) })

fact is_needed(v) = is_output(v) or any(not is_constant(u) or not is_storable(u) and is_needed(u) for u in users(v))

# The stored values are the last storable ones before run-time code.
fn is_stored(v) = is_storable(v) and is_needed(v)

# Transform: it decides nothing.

rule hoist_constant: exact
  v
  if region() == "program" and is_stored(v)
  => global(v, upstream(v, x -> if is_root(x) then is_setting(x) else not is_stored(x)))
