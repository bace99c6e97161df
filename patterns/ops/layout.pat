# Operators that move or make elements. `reshape` is part of the core.

op transpose(x; perm) = {
  require sort_by(perm, axis -> axis) == all_axes(x), [perm, " is not a permutation of the axes of ", x];
  tensor [..i < pick(shape(x), perm)] x[..[i[position(perm, axis)] for axis in all_axes(x)]]
}

op broadcast(x; shape) = {
  require broadcast_shape(shape(x), shape) == shape, [x, " does not broadcast to ", shape];
  tensor [..i < shape] at(x, i)
}

# Each axis has a start, a step and a size.
op slice(x; starts, steps, sizes) = tensor [..i < sizes] x[..[starts[a] + steps[a] * i[a] for a in all_axes(x)]]

# A negative amount crops.
op pad(x; before, after, value = 0) =
  tensor [..i < [before[a] + shape(x)[a] + after[a] for a in all_axes(x)]]
    x[..[i[a] - before[a] for a in all_axes(x)]] ?? cast(value, dtype(x))

op concat(..xs; axis) = {
  require len(xs) > 0, "there is nothing to concatenate";
  # Each part nests one level deeper, so a long list is joined in halves.
  if len(xs) > 32 then {
    let halves = [concat(..half; axis) for half in [take(xs, len(xs) // 2), drop(xs, len(xs) // 2)]];
    concat(..[with_short_extent(half, axis) for half in halves]; axis)
  } else {
    require all(splice(shape(x), axis, []) == splice(shape(xs[0]), axis, []) for x in xs),
      ["the shapes ", [shape(x) for x in xs], " differ outside axis ", axis];
    tensor [..i < splice(shape(xs[0]), axis, [sum([shape(x)[axis] for x in xs])])] read_parts(xs, axis, i)
  }
}

# A sum of thousands of symbols is more than an extent can hold.
fn with_short_extent(x, axis) = {
  let n = abbreviated(shape(x)[axis], 8);
  if shape(x)[axis] is n then x else reshape(x, splice(shape(x), axis, [n]))
}

fn read_parts(xs, axis, i) = match xs {
  [last] => last[..i],
  [x, ..rest] => x[..i] ?? read_parts(rest, axis, splice(i, axis, [i[axis] - shape(x)[axis]])),
}

# A negative position counts from the end, and one out of range is a run-time error.
op gather(x, positions; axis) = {
  require not is_float(dtype(positions)), ["positions must be integers, but they are ", positions];
  tensor [..outer < take(shape(x), axis), ..i < shape(positions), ..inner < drop(shape(x), axis + 1)]
    x[..outer, counted_from_end(positions[..i], shape(x)[axis]), ..inner]
}

fn counted_from_end(position, extent) = { let k = i64(position); if k < 0 then k + extent else k }

op fill(; shape, value, dtype) = tensor [..i < shape] cast(value, dtype)

# The numbers from zero to just below `size`.
op iota(; size) = tensor [i < size] i
