# The queries, keys and values of attention come from one wider product.

fn is_projection(w, bias) = rank(w) == 2 and is_constant(w) and is_constant(bias) and shape(bias) == [shape(w)[1]]

rule merge_projections: exact
  onnx.Add(onnx.MatMul(x, _), _)
  let found = [
    [y, w, bias]
    for product @ onnx.MatMul(x, w) in users(x)
    for y @ onnx.Add(product, bias) in users(product)
    if is_projection(w, bias) and use_count(product) == 1
  ]
  if len(found) > 1 and not is_constant(x)
  let [ys, weights, biases] = [[it[n] for it in found] for n in range(3)]
  let whole = onnx.Add(onnx.MatMul(x, concat(..weights; axis = 1)), concat(..biases; axis = 0))
  => replace(ys, onnx.Split(whole, as_operand([count(bias) for bias in biases]); axis = -1, output_count = len(ys)))
