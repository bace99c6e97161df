# Which values are known at load, and what they are made from. This is analysis only; it decides nothing.

# Whether v is data that is already stored.
fn is_root(v) = name(v) in ["constant", "global", "literal"] and not has_symbols(v)

fact is_constant(v) = is_root(v) or name(v) != "input" and all(is_constant(x) for x in inputs(v)) and not has_symbols(v)

# The data that a constant is computed from, through any globals, largest first.
# Only the first few are kept, so that the cost stays linear.
fact roots(v) =
  if is_root(v) and name(v) != "global" then [v]
  else match inputs(v) {
    [x] => roots(x),
    many => {
      let found = sort_by(unique([root for x in many for root in roots(x)]), root -> -bytes(root));
      take(found, min(len(found), 32))
    },
  }

# How many more bytes a constant takes than its roots do.
fn growth(v) = bytes(v) - sum([bytes(root) for root in roots(v)])

# Whether a constant is a narrow weight in a wider type, through however many ops.
fn is_widened(v) = {
  let most = max([0, ..[count(root) for root in roots(v)]]);
  most <= count(v) and any(count(root) == most and width(dtype(root)) < width(dtype(v)) for root in roots(v))
}

# Whether an operator of ONNX may need the elements of v to be typed. A region must then have its own copy.
fn is_setting(v) = not contents(v) is none and any(contains(name(u), ".") for u in users(v))
