# ONNX's losses, which models also use to score sequences.

op onnx.NegativeLogLikelihoodLoss(
  x: _[batch, _, ..space], targets, weights?; ignore_index = none, reduction = "mean"
) since 12 = through_floats(x, y -> {
  require reduction in ["none", "sum", "mean"], ["there is no reduction called ", reduction];
  require shape(targets) == [batch, ..space], ["the targets do not fit ", x];
  let T = dtype(y);
  let counts = i -> ignore_index == none or i64(targets[..i]) != ignore_index;
  # An ignored target may be out of range, so it is not looked up.
  let class = i -> if counts(i) then i64(targets[..i]) else 0;
  let share = tensor [..i < [batch, ..space]]
    if counts(i) then (if weights == none then cast(1, T) else cast(weights[class(i)], T)) else cast(0, T);
  let losses = tensor [..i < shape(share)]
    if counts(i) then -y[i[0], class(i), ..drop(i, 1)] * share[..i] else cast(0, T);
  let total = terms -> reshape(reduce_sum(terms; axes = all_axes(terms)), []);
  match reduction { "none" => losses, "sum" => total(losses), _ => total(losses) / total(share) }
})

op onnx.SoftmaxCrossEntropyLoss(scores, labels, weights?; ignore_index = none, reduction = "mean") since 12 = {
  let logarithms = onnx.LogSoftmax(unhalved(scores); axis = 1);
  let loss = onnx.NegativeLogLikelihoodLoss(logarithms, labels, weights; ignore_index, reduction);
  [as_type(loss, dtype(scores)), as_type(logarithms, dtype(scores))]
}
