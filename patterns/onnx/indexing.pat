# ONNX's operators that pad, repeat, rearrange and look up elements.

op onnx.Pad(x, pads, value?, axes?; mode = "constant") since 11 = {
  require mode in ["constant", "edge", "reflect", "wrap"], ["there is no mode of padding called ", mode];
  let padded = wrap_all(elements(axes) ?? all_axes(x), rank(x));
  let amounts = positions(pads);
  require len(amounts) == 2 * len(padded), ["the pads ", pads, " do not fit ", len(padded), " axes"];
  let side = start -> [match position(padded, a) { none => 0, k => amounts[start + k] } for a in all_axes(x)];
  let [before, after] = [side(0), side(len(padded))];
  if mode == "constant" and (value == none or not contents(value) is none) then
    pad(x; before, after, value = (elements(value) ?? [0])[0])
  else tensor [..i < [before[a] + n + after[a] for [a, n] in enumerate(shape(x))]]
    if mode == "constant" then x[..shifted(i, before)] ?? value[..repeat(0, rank(value))] else {
      let at = [repeated(i[a], n, before[a], after[a], mode) for [a, n] in enumerate(shape(x))];
      let sides = [[before[a], after[a], n] for [a, n] in enumerate(shape(x)) if not [before[a], after[a]] is [0, 0]];
      if rank(x) > 0 and not [before[-1], after[-1]] is [0, 0]
        and all(is_static(b) and is_static(a) and min(b, a) >= 0 and hope(max(b, a) < n) for [b, a, n] in sides)
      then in_stretches(j -> x[..take(at, -1), j], i[-1] - before[-1], shape(x)[-1], mode)
      else x[..at]
    }
}

# A row that is repeated at most once on each side is three stretches, each of which moves by equal steps.
fn in_stretches(row, j, n, mode) = row(j) ?? match mode {
  "edge" => if j < 0 then row(0) else row(n - 1),
  "wrap" => row(j + n) ?? (row(j - n) ?? 0),
  _ => row(-j) ?? (row(2 * n - 2 - j) ?? 0),
}
op onnx.Pad(x; pads, mode = "constant", value = 0.0) since 2 =
  onnx.Pad(x, as_operand(pads), literal(dtype(x), [], [value]); mode)

# Negative amounts crop first, and what is left is repeated.
fn repeated(i, n, before, after, mode) =
  if known(before <= 0 and after <= 0) then i - before
  else folded(i - max(before, 0), n + min(before, 0) + min(after, 0), mode) - min(before, 0)

# The position on an axis of extent n whose element is repeated at j.
fn folded(j, n, mode) = match mode {
  "edge" => clamp(j, 0, n - 1),
  "wrap" => j % n,
  _ if known(-n < j and j < 2 * n - 1) => min(max(j, -j), 2 * n - 2 - j),
  _ => { let period = max(1, 2 * n - 2); clamp(min(j % period, period - j % period), 0, n - 1) },
}

op onnx.Tile(x, repeats) since 6 = {
  let pairs = [n for [times, extent] in zip(extents(repeats), shape(x)) for n in [times, extent]];
  let repeated = tensor [..i < pairs] x[..[i[2 * a + 1] for a in all_axes(x)]];
  reshape(repeated, [pairs[2 * a] * pairs[2 * a + 1] for a in all_axes(x)])
}

op onnx.DepthToSpace(x: _[n, c, h, w]; blocksize, mode = "DCR") since 1 = {
  let [b, depth] = [blocksize, c // (blocksize * blocksize)];
  let blocks =
    if mode == "DCR" then transpose(reshape(x, [n, b, b, depth, h, w]); perm = [0, 3, 4, 1, 5, 2])
    else transpose(reshape(x, [n, depth, b, b, h, w]); perm = [0, 1, 4, 2, 5, 3]);
  reshape(blocks, [n, depth, h * b, w * b])
}

op onnx.SpaceToDepth(x: _[n, c, h, w]; blocksize, mode = "DCR") since 1 = {
  let b = blocksize;
  let perm = if mode == "DCR" then [0, 3, 5, 1, 2, 4] else [0, 1, 3, 5, 2, 4];
  reshape(transpose(reshape(x, [n, c, h // b, b, w // b, b]); perm), [n, c * b * b, h // b, w // b])
}

op onnx.Trilu(x: _[..batch, rows, columns], k?; upper = 1) since 14 =
  tensor [..i < batch, row < rows, column < columns] {
    let diagonal = if k == none then 0 else k[..repeat(0, rank(k))];
    let kept = if upper == 1 then column - row >= diagonal else column - row <= diagonal;
    if kept then x[..i, row, column] else cast(0, dtype(x))
  }

op onnx.EyeLike(x: T[rows, columns]; dtype = none, k = 0) since 9 =
  tensor [row < rows, column < columns] cast(column - row == k, if dtype == none then T else onnx_type(dtype))

op onnx.OneHot(indices, depth, values: _[2]; axis = -1) since 9 = {
  let [axis, classes] = [wrap(axis, rank(indices) + 1), extents(as_type(depth, i64))[0]];
  tensor [..outer < take(shape(indices), axis), class < classes, ..inner < drop(shape(indices), axis)]
    if counted_from_end(indices[..outer, ..inner], classes) == class then values[1] else values[0]
}

op onnx.GatherElements(x, indices; axis = 0) since 11 = {
  let axis = wrap(axis, rank(x));
  tensor [..i < shape(indices)] x[..splice(i, axis, [counted_from_end(indices[..i], shape(x)[axis])])]
}

op onnx.GatherND(x, indices: _[..outer, depth]; batch_dims = 0) since 11 =
  tensor [..i < outer, ..j < drop(shape(x), batch_dims + depth)]
    x[..take(i, batch_dims), ..[counted_from_end(indices[..i, k], shape(x)[batch_dims + k]) for k in range(depth)], ..j]

op onnx.ReverseSequence(x, lengths: _[batch]; batch_axis = 1, time_axis = 0) since 10 = {
  require batch == shape(x)[batch_axis], "there must be one length for each batch entry";
  tensor [..i < shape(x)] {
    let [n, t] = [lengths[i[batch_axis]], i[time_axis]];
    x[..splice(i, wrap(time_axis, rank(x)), [if t < n then n - 1 - t else t])]
  }
}

# Of an odd difference, the larger half is at the end.
op onnx.CenterCropPad(x, shape; axes = none) since 18 = {
  let changed = wrap_all(axes ?? all_axes(x), rank(x));
  let growth =
    [match position(changed, a) { none => 0, k => extents(shape)[k] - n } for [a, n] in enumerate(shape(x))];
  let before = [max(n, 0) // 2 - max(-n, 0) // 2 for n in growth];
  pad(x; before, after = shifted(growth, before))
}
