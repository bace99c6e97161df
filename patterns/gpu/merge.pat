# Merges more than the CPU does, since a thread can apply any map to a sum while that is in a register.

# The sum keeps its last axis, along which its operands have been laid out.
rule merge_any_epilogue: exact
  v @ (tensor [.., column] _)
  for x in inputs(v)
  if is_reduction(x) and is_map(v) and may_merge(v, x)
  let [_[.., column]] = reads_of(v, x)
  => inline(v, x)

# A map that would be stored only to be reshaped is computed by the reader instead, with divisions.
rule merge_through_reshape: exact
  v @ (tensor [..] _)
  for view @ reshape(x, _) in inputs(v)
  if is_view(x) and is_structured(x) and use_count(x) == 1 and use_count(view) == 1 and not is_constant(x)
  => inline(inline(v, view), x)
