# ONNX's operators that accumulate, scatter and sort.

op onnx.CumSum(x, axis; exclusive = 0, reverse = 0) since 11 = running(x, axis, "add", 0, exclusive, reverse)
op onnx.CumProd(x, axis; exclusive = 0, reverse = 0) since 26 = running(x, axis, "mul", 1, exclusive, reverse)

fn running(x, axis, combiner, start, exclusive, backward) = {
  let axis = wrap(elements(axis)[0], rank(x));
  let oriented = y -> if backward == 1 then flipped(y, axis) else y;
  let totals = cumulative(oriented(x); axis, combiner);
  oriented(if exclusive == 0 then totals else tensor [..i < shape(x)] totals[..splice(i, axis, [i[axis] - 1])] ?? start)
}

fn flipped(x, axis) = tensor [..i < shape(x)] x[..splice(i, axis, [shape(x)[axis] - 1 - i[axis]])]

op onnx.ScatterND(x, places, updates; reduction = "none") since 11 =
  if reduction == "mean" then {
    let ones = y -> fill(; shape = shape(y), value = 1, dtype = i64);
    let counts = scatter_slices(ones(x), places, ones(updates); combiner = "add");
    # A sum may not fit the type that its mean does.
    let wide = if is_half(x) then f32 else if is_float(dtype(x)) then f64 else if dtype(x) == u64 then u64 else i64;
    let totals = scatter_slices(cast(x, wide), places, cast(updates, wide); combiner = "add");
    cast(if is_float(wide) then totals / cast(counts, wide) else floor_quotient(totals, cast(counts, wide)), dtype(x))
  } else {
    require reduction in ["", "none", "add", "mul", "min", "max"], ["there is no reduction called ", reduction];
    let on_truth = match reduction { "add" => "max", "mul" => "min", other => other };
    let combiner = if reduction in ["", "none"] then none else if dtype(x) == bool then on_truth else reduction;
    scatter_slices(x, places, updates; combiner)
  }

fn floor_quotient(a, b) = a / b - cast(rem(a, b) < 0, dtype(a))

op onnx.ScatterElements(x, indices, updates; axis = 0, reduction = "none") since 11 = {
  let axis = wrap(axis, rank(x));
  let places = tensor [..i < shape(indices), a < rank(x)] splice(i, axis, [i64(indices[..i])])[a];
  onnx.ScatterND(x, places, updates; reduction)
}

op onnx.Scatter(x, indices, updates; axis = 0) since 9 = onnx.ScatterElements(x, indices, updates; axis)

op onnx.TopK(x, k; axis = -1, largest = 1, sorted = 1) since 10 = {
  let positions = argsort(x; axis = wrap(axis, rank(x)), count = extents(k)[0], descending = largest == 1);
  [onnx.GatherElements(x, positions; axis), positions]
}
op onnx.TopK(x; axis = -1, k) since 1 = onnx.TopK(x, as_operand([k]); axis)
