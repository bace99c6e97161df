# ONNX's activation functions.

# log(1 + u) and exp(e) - 1, corrected for the rounding that would otherwise swamp a small argument.
fn log_1p(u) = { let w = 1 + u; if w == 1 then u else if w == inf then w else log(w) * (u / (w - 1)) }
fn exp_m1(e) = { let t = tanh(e / 2); if abs(e) < 1e-17 then e else if e < 1 then 2 * t / (1 - t) else exp(e) - 1 }

# Applies a function in at least f32, so that a narrow float is rounded only once.
fn widely(x, f) = map(x, e -> as_type(f(unhalved(e)), dtype(x)))

fn softplus(e) = max(e, 0) + log_1p(exp(-abs(e)))

op onnx.Relu(x) since 6 = relu(x)
op onnx.Sigmoid(x) since 6 = through_floats(x, y -> sigmoid(y))
op onnx.LeakyRelu(x; alpha = 0.01) since 6 = widely(x, e -> if e < 0 then alpha * e else e)
op onnx.PRelu(x, slope) since 7 = select(x < 0, x * slope, x)
op onnx.ThresholdedRelu(x; alpha = 1.0) since 1 = widely(x, e -> if e > alpha then e else 0)
op onnx.HardSigmoid(x; alpha = 0.2, beta = 0.5) since 6 = widely(x, e -> clamp(alpha * e + beta, 0, 1))
op onnx.HardSwish(x) since 14 = through_floats(x, y -> y * onnx.HardSigmoid(y; alpha = 1.0 / 6))
op onnx.Swish(x; alpha = 1.0) since 24 = widely(x, e -> e / (1 + exp(-alpha * e)))
op onnx.Softplus(x) since 1 = widely(x, e -> softplus(e))
op onnx.Softsign(x) since 1 = widely(x, e -> e / (1 + abs(e)))
op onnx.Mish(x) since 18 = widely(x, e -> e * tanh(softplus(e)))
op onnx.Elu(x; alpha = 1.0) since 6 = widely(x, e -> if e < 0 then alpha * exp_m1(e) else e)
op onnx.Celu(x; alpha = 1.0) since 12 = widely(x, e -> max(e, 0) + min(alpha * exp_m1(e / alpha), 0))

op onnx.Selu(x; alpha = 1.6732631921768188, gamma = 1.0507010221481323) since 6 =
  widely(x, e -> gamma * (if e < 0 then alpha * exp_m1(e) else e))

op onnx.Shrink(x; bias = 0.0, lambd = 0.5) since 9 =
  through_floats(x, y -> map(y, e -> if e < -lambd then e + bias else if e > lambd then e - bias else 0))

op onnx.Gelu(x; approximate = "none") since 20 = {
  require approximate in ["none", "tanh"], ["there is no approximation called ", approximate];
  through_floats(x, y -> if approximate == "tanh" then gelu_tanh(y) else gelu(y))
}

# Outside training, nothing is dropped.
op onnx.Dropout(x, ratio?, training?; seed = none) since 12 = {
  require training == none or not elements(training)[0] or ratio != none
    and elements(ratio)[0] == 0, "training is not supported";
  [x, fill(; shape = shape(x), value = true, dtype = bool)]
}
op onnx.Dropout(x; ratio = 0.5) since 10 = onnx.Dropout(x)
op onnx.Dropout(x; ratio = 0.5) since 7 = { let [y, mask] = onnx.Dropout(x); [y, cast(mask, dtype(x))] }
