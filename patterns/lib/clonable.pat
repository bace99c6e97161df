# Which ops are so cheap that each dispatch should compute them for itself. Dispatch formation leaves them out, and
# clone-producers copies them in.

# Whether that goes for a plain lookup in a table too.
param clone_lookups = false

# A fill or range, a slice or broadcast, or a widening.
fact is_clonable(v) = is_map(v)
  and (inputs(v) is [] or is_slice(v) or is_widening(v) or clone_lookups and is_lookup(v) and body(v) is _[..])
