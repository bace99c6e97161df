# The operators of ONNX's domain for classical machine learning that prepare features or fit a line to them.

op ai.onnx.ml.Binarizer(x; threshold = 0.0) since 1 = map(x, e -> cast(f64(e) > threshold, dtype(x)))

# A vector is a batch of one.
fn as_batch(x) = {
  require rank(x) > 0, ["the features ", x, " must have at least one axis"];
  if rank(x) == 1 then reshape(x, [1, count(x)]) else x
}

op ai.onnx.ml.ArrayFeatureExtractor(x, indices) since 1 =
  gather(as_batch(x), flat(indices); axis = max(rank(x) - 1, 1))

op ai.onnx.ml.Scaler(x; offset = [0.0], scale = [1.0]) since 1 = {
  let T = if dtype(x) == f64 then f64 else f32;
  f32((cast(x, T) - per_feature(offset, x, T)) * per_feature(scale, x, T))
}

# One number for all the features, or one for each. They lie on the second axis, or on the only one.
fn per_feature(numbers, x, T) = if len(numbers) == 1 then constant(T, [], numbers) else {
  require rank(x) > 0 and shape(as_batch(x))[1] == len(numbers), [x, " must have ", len(numbers), " features"];
  constant(T, [len(numbers), ..repeat(1, max(rank(x) - 2, 0))], numbers)
}

op ai.onnx.ml.Normalizer(x; norm = "MAX") since 1 = {
  require norm in ["MAX", "L1", "L2"], ["there is no norm called ", norm];
  require rank(x) in [1, 2], ["the features ", x, " must have one or two axes"];
  let [y, axes] = [if dtype(x) == f64 then x else f32(x), [rank(x) - 1]];
  let size = match norm {
    "MAX" => reduce_max(y; axes),
    "L1" => reduce_sum(abs(y); axes),
    _ => sqrt(reduce_sum(y * y; axes)),
  };
  f32(y / map(size, e -> if e == 0 then 1 else e))
}

op ai.onnx.ml.LinearRegressor(x; coefficients, intercepts = none, post_transform = "NONE", targets = 1) since 1 = {
  require post_transform in ["NONE", "LOGISTIC", "SOFTMAX"], ["the transform ", post_transform, " is not supported"];
  require rank(x) in [1, 2] and targets > 0 and shape(x)[-1] * targets == len(coefficients),
    ["the ", len(coefficients), " coefficients of ", targets, " targets do not fit ", x];
  require intercepts == none or len(intercepts) == targets, "there must be one intercept for each target";
  let weights = constant(f32, [targets, len(coefficients) // targets], coefficients);
  let bias = if intercepts == none then none else constant(f32, [targets], intercepts);
  let y = onnx.Gemm(f32(as_batch(x)), weights, bias; transB = 1);
  match post_transform { "LOGISTIC" => sigmoid(y), "SOFTMAX" => softmax(y; axis = 1), _ => y }
}
