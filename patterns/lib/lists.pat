# Lists, axes and shapes.

fn enumerate(xs) = zip(range(len(xs)), xs)
fn reverse(xs) = [xs[-1 - n] for n in range(len(xs))]
fn repeat(x, count) = [x for _ in range(count)]
fn without(xs, unwanted) = [x for x in xs if not x in unwanted]

# The items at some positions, in that order.
fn pick(xs, positions) = [xs[n] for n in positions]

# The list with some items in place of the one at a position.
fn splice(xs, at, items) = [..take(xs, at), ..items, ..drop(xs, at + 1)]

# Applies a function of a pair to a value and each item, one after another.
fn in_turn(value, items, step) = match items { [] => value, [item, ..rest] => in_turn(step([value, item]), rest, step) }

fn ceil_div(a, b) = (a + b - 1) // b
fn round_up(a, step) = ceil_div(a, step) * step
fn clamp(x, low, high) = min(max(x, low), high)

fn all_axes(x) = range(rank(x))
fn count(x) = prod(shape(x))
fn bytes(x) = count(x) * width(dtype(x))

# An axis of a tensor of this rank, counted from the end if it is negative.
fn wrap(axis, rank) = {
  require -rank <= axis and axis < rank, ["the axis ", axis, " is out of range for rank ", rank];
  if axis < 0 then axis + rank else axis
}

fn wrap_all(axes, rank) = {
  let wrapped = [wrap(axis, rank) for axis in axes];
  require unique(wrapped) == wrapped, ["the axes ", axes, " repeat"];
  wrapped
}

# The indices of a tensor's element, given the positions on some of its axes and those on all the others.
fn interleave(axes, on_axes, on_others) = {
  let others = without(range(len(axes) + len(on_others)), axes);
  [match position(axes, a) { none => on_others[position(others, a)], n => on_axes[n] }
    for a in range(len(axes) + len(others))]
}

# The shape that two shapes broadcast to. Where a run will check it, a symbolic extent is taken not to be 1.
fn broadcast_shape(a, b) =
  if len(a) < len(b) then broadcast_shape(b, a)
  else if drop(a, len(a) - len(b)) is b then a
  else [
    if m is 1 then n else if n is 1 then m else unguarded_broadcast(m, n) ?? {
      require assume(m == n), ["the shapes ", a, " and ", b, " do not broadcast"];
      if is_static(n) then n else m
    }
    for [m, n] in zip(a, [..repeat(1, len(a) - len(b)), ..b])
  ]

fn unguarded_broadcast(m, n) = if can_guard() or is_static(m) and is_static(n) then none else broadcast_extent(m, n)

# The indices into a shape that broadcasts to these loops. Check that it does with `broadcast_shape`: its guard is what
# compiles a variant when a symbolic extent turns out to be 1.
fn broadcast_indices(shape, i) = [if n is 1 then 0 else j for [n, j] in zip(shape, drop(i, len(i) - len(shape)))]

# The element of x at these loops, with broadcasting as in `broadcast_indices`.
fn at(x, i) = if rank(x) == len(i) and not 1 in shape(x) then x[..i] else x[..broadcast_indices(shape(x), i)]
